# From the repository's root: docker build -f docker/Dockerfile -t trilane .
# The base needs Python 3.11 or later as python3, with venv, and SQLite 3.37 or later.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY . /source
# Bytecode is tied to no timestamp, because some builders rewrite those.
RUN python3 -m venv /opt/trilane \
 && /opt/trilane/bin/pip install --no-cache-dir --no-compile \
      --constraint /source/constraints.txt "/source[postgres]" \
 && /opt/trilane/bin/pip uninstall --yes pip setuptools \
 && /opt/trilane/bin/python -m compileall -q -f --invalidation-mode unchecked-hash /opt/trilane/lib

FROM ${BASE}
COPY --from=build /opt/trilane /opt/trilane
# Python's own images hold no bytecode for the standard library, and a read-only root can never
# gain any. Importing writes it for the modules that the server and the health check load.
RUN /opt/trilane/bin/python -c "import encodings.idna, http.client, trilane.cli, trilane.server.process" \
 && install -d -o 10001 -g 10001 -m 700 /data

# Temporary files go to the volume, so that a read-only root needs no tmpfs.
ENV PATH=/opt/trilane/bin:$PATH \
    TMPDIR=/data \
    TRILANE_DATA=/data \
    TRILANE_HOST=0.0.0.0 \
    TRILANE_LOG_FORMAT=json
USER 10001:10001
VOLUME /data
EXPOSE 7410

# http.client heeds no proxy variable. On Linux, connecting to 0.0.0.0 or :: reaches loopback.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-I", "-S", "-c", \
    "import http.client, os, sys; \
port = int(os.environ.get('TRILANE_PORT') or 7410); \
server = http.client.HTTPConnection(os.environ['TRILANE_HOST'], port, timeout=4); \
server.request('GET', '/healthz'); \
sys.exit(server.getresponse().status != 200)"]

ENTRYPOINT ["trilane"]
CMD ["serve"]
