# One image for head nodes, worker nodes and nightly runs. Build it from the root of the checkout:
#   docker build --platform linux/amd64 -f cluster/Dockerfile --build-arg RSIC_COMMIT=$(git rev-parse HEAD) \
#       -t YOUR-REGISTRY/rsic:YOUR-TAG .
# Add --build-arg EXTRA=gpu for faiss-gpu.
# PyTorch's wheels include CUDA, so a GPU host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

# Java is for METEOR, expat for rasterio, wget for KubeRay's probes, and ssh and rsync for `ray up`.
# Debian removes old package versions, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless libexpat1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# The image has no virtual environment, because KubeRay and `ray up` start login shells, which reset PATH.
# The dependencies come first, so that a change to rsic rebuilds and ships only a small layer.
ARG EXTRA=cpu
WORKDIR /opt/rsic
COPY pyproject.toml constraints.txt ./
RUN mkdir rsic && touch README.md rsic/__init__.py \
    && pip install --no-cache-dir --constraint constraints.txt ".[${EXTRA}]" \
    && rm -rf build rsic rsic.egg-info
COPY README.md ./
COPY rsic rsic
RUN pip install --no-cache-dir --no-deps --force-reinstall .

# 1000 is also the uid of the AMI's user `ubuntu`, who owns the token that `ray up` mounts in ~/.ray.
RUN useradd --create-home --uid 1000 rsic \
    && install --directory --owner rsic --group rsic /home/rsic/.ray /home/rsic/work
USER 1000
# `ray up` mounts the token under the HOME that the image declares, or else under /root.
ENV HOME=/home/rsic
WORKDIR /home/rsic/work
COPY --chown=1000:1000 jobs jobs
COPY --chown=1000:1000 examples examples

# The image has no .git to read the commit from.
ARG RSIC_COMMIT=""
ENV RSIC_COMMIT=${RSIC_COMMIT} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
CMD ["rsic", "--help"]
