# The image for every Ray node. From the repository's root: docker build -f cluster/Dockerfile -t halrp .
FROM python:3.14-slim-bookworm

# KubeRay's health probes call wget, Ray's scripts call ps, and Triton compiles the launchers of torch's GPU kernels.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev procps wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

WORKDIR /opt/halrp
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY halrp halrp
COPY pipeline pipeline
RUN pip install --no-cache-dir --constraint constraints.txt '.[pretrained,timm]'

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
# GKE mounts the driver there, and leaves it to the image to look for it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
USER 1000
WORKDIR /home/ray
COPY params.yaml ./
COPY cluster/experiments experiments
# Without this file, a Ray head asks cloud metadata addresses where it runs.
RUN echo "{}" > ray_bootstrap_config.yaml
