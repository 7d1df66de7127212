name: hindsight

services:
  hindsight-store:
    build: .
    restart: unless-stopped
    stop_grace_period: 40s
    env_file: .env
    environment:
      HINDSIGHT_DATA_DIR: /data
      # The password goes apart from the address, where some characters would need escaping.
      HINDSIGHT_DATABASE_URL: postgresql://hindsight@hindsight-postgres/hindsight
      PGPASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and set POSTGRES_PASSWORD}
      HINDSIGHT_QDRANT_URL: http://hindsight-qdrant:6333
    ports:
      - "${PUBLISH_AT:-127.0.0.1:8000}:8000"
    volumes:
      - data:/data
      - models:/home/hindsight/.cache
    depends_on:
      hindsight-postgres:
        condition: service_healthy
      hindsight-qdrant:
        condition: service_started

  # The names are prefixed because Dify's network has its own `qdrant`.
  hindsight-postgres:
    image: postgres:17.6-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: hindsight
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "hindsight"]
      interval: 5s
      retries: 12

  hindsight-qdrant:
    image: qdrant/qdrant:v1.20.2
    restart: unless-stopped
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes:
      - qdrant:/qdrant/storage

volumes:
  data:
  models:
  postgres:
  qdrant:
