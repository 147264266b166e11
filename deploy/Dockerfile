# From the root of a checkout: docker build -f deploy/Dockerfile -t freshrank:0.1.0 .
FROM python:3.11-slim-bookworm

# LightGBM needs libgomp1.
# Debian keeps only the newest build of a package, so a pinned version would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/freshrank freshrank

ENV FRESHRANK_CACHE=/opt/freshrank \
    FRESHRANK_HOME=/var/lib/freshrank \
    NUMBA_CACHE_DIR=/tmp/kernels

# `onnx` serves the deep rankers. To train them too, build with --build-arg EXTRA=deep.
ARG EXTRA=onnx

# The Kafka connector is fetched now, so that a container downloads nothing.
RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRA}]" \
    && python -c "from freshrank.deploy.maven import jars; jars('spark-kafka')"

USER 10001
WORKDIR /var/lib/freshrank
ENTRYPOINT ["freshrank"]
CMD ["--help"]
