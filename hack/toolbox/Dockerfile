# A small image for quick trials and tests: python, sh, curl and the client. Build it from the repository's root.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
ENV PATH=/opt/venv/bin:$PATH
RUN apt-get update && apt-get install --yes --no-install-recommends curl && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --no-log-init --home-dir /tmp toolbox
COPY hack/toolbox/requirements.txt /opt/toolbox/
RUN python3 -m venv /opt/venv && pip install --no-cache-dir --requirement /opt/toolbox/requirements.txt
COPY hack/toolbox/run_script.py /opt/toolbox/
COPY client /opt/client
RUN pip install --no-cache-dir --no-build-isolation /opt/client
USER 65532:65532
WORKDIR /tmp
CMD ["python3"]
