# From the repository's root: docker build -f trainer-image/Dockerfile -t localhost/rungwise/trainer:dev .
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends dataset-fashion-mnist \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH
COPY trainer-image/requirements.txt /tmp/requirements.txt
# An index with the CPU build of PyTorch makes the image several GB smaller.
ARG PIP_EXTRA_INDEX_URL
RUN python3 -m venv /opt/venv && pip install --no-cache-dir -r /tmp/requirements.txt

COPY client /tmp/client
# PyTorch looks up the user's name, so the user needs an entry.
RUN pip install --no-cache-dir /tmp/client \
    && rm -rf /tmp/client \
    && echo 'trainer:x:65532:65532::/tmp:/usr/sbin/nologin' >> /etc/passwd

# GKE mounts the GPU's driver there, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The same relative path as in the repository, so that one manifest runs in a pod and under `rungwise run --local`.
WORKDIR /app
COPY trainer-image/*.py trainer-image/
USER 65532:65532
CMD ["python", "trainer-image/train.py"]
