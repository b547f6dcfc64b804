# The development cluster's device plugin and volume provisioner. Build it from the repository's root.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /opt/addons
COPY hack/cluster/addons/requirements.txt ./
RUN python3 -m venv /opt/venv && pip install --no-cache-dir --requirement requirements.txt
COPY hack/cluster/addons/*.proto hack/cluster/addons/*.py ./
RUN python -m grpc_tools.protoc --proto_path . --python_out . --grpc_python_out . kubelet.proto
