# The runtime, for x86-64 or aarch64. docs/devices.md gives the arguments for a GPU and a Jetson.
ARG BASE=debian:12-slim

FROM $BASE AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates libportaudio2 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --groups audio,video --home-dir /var/cache/pgc pgc \
    && install --directory --owner pgc --group pgc --mode 700 /var/lib/pgc /var/cache/pgc

FROM system AS build
ARG INSTALL=".[cpu,live] --constraint requirements.lock"
WORKDIR /src
COPY . .
# The system's packages are shared, as a Jetson's image brings its own TensorRT and OpenCV.
RUN set -f && python3 -m venv --system-site-packages /opt/pgc/venv \
    && /opt/pgc/venv/bin/pip install --no-cache-dir $INSTALL

FROM system
COPY --from=build /opt/pgc /opt/pgc
ENV PATH=/opt/pgc/venv/bin:$PATH STATE_DIRECTORY=/var/lib/pgc XDG_CACHE_HOME=/var/cache/pgc
USER 10001
VOLUME /var/lib/pgc /var/cache/pgc
EXPOSE 8080
# The first start on a GPU may build its engines.
HEALTHCHECK --interval=30s --timeout=10s --start-period=30m CMD ["python3", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["pgc"]
CMD ["serve", "/etc/pgc/site.toml"]
