FROM python:3.12.11-slim-bookworm

COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt /src \
    && rm -r /src \
    && useradd --create-home --uid 1000 hindsight \
    && install -d -o hindsight /data /home/hindsight/.cache

USER hindsight
WORKDIR /home/hindsight
ENV HINDSIGHT_DATA_DIR=/data PYTHONUNBUFFERED=1
EXPOSE 8000

# The first start downloads the embedding model.
HEALTHCHECK --start-period=3m --timeout=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
CMD ["hindsight-store", "serve", "--host", "0.0.0.0"]
