# Any glibc image with python3 (3.11 or later) and its venv module will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# pip stays in a venv of its own, and so out of the image.
RUN python3 -m venv /opt/tools && python3 -m venv --without-pip /opt/rollcall
WORKDIR /src
COPY requirements.txt .
RUN /opt/tools/bin/pip --python /opt/rollcall/bin/python install \
      --no-deps --no-compile --only-binary=:all: --requirement requirements.txt
COPY . .
# Bytecode that is never checked against its source stays valid when a registry resets file times.
RUN /opt/tools/bin/pip --python /opt/rollcall/bin/python install --no-deps --no-compile . \
 && /opt/tools/bin/pip --python /opt/rollcall/bin/python check \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/rollcall/lib

FROM ${BASE}
LABEL org.opencontainers.image.title="Rollcall" \
      org.opencontainers.image.description="Restarts Kubernetes workloads when their ConfigMaps or Secrets change"
# The python images ship their standard library without bytecode. On a read-only root, each cold
# start would compile it again.
RUN python3 -m compileall -q -j 0 -x '/(site-packages|test|tests)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/rollcall /opt/rollcall
ENV PATH=/opt/rollcall/bin:/usr/local/bin:/usr/bin:/bin HOME=/nonexistent \
    PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["rollcall"]
CMD ["--help"]
