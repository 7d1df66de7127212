# Joins the networks of a Dify that runs on the same machine:
#   docker compose -f docker-compose.yml -f docker-compose.dify.yml up -d
services:
  hindsight-store:
    environment:
      HINDSIGHT_PUBLIC_URL: http://hindsight-store:8000
    networks: [default, dify]

networks:
  dify:
    external: true
    # Dify's API, worker and proxy are all on it. `docker network ls` shows its name.
    name: ${DIFY_NETWORK:-docker_default}
