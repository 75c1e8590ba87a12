# The measuring environment: docker build [--build-arg PLATFORM=TPU] -t torchgate .
# BASE is any Debian image with Python 3.11 to 3.13 and its shared library.
ARG BASE=python:3.11.11-slim-bookworm
FROM ${BASE}
ARG PLATFORM=CPU

RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ git valgrind \
 && rm -rf /var/lib/apt/lists/*

COPY requirements/xla.txt /tmp/
RUN case "$PLATFORM" in CPU) extra='' ;; TPU) extra='torch_xla[tpu]' ;; \
      *) echo "PLATFORM must be CPU or TPU" >&2; exit 1 ;; esac \
 && python3 -m venv /opt/torch \
 && /opt/torch/bin/pip install --no-cache-dir -r /tmp/xla.txt $extra

# The checker has an environment of its own, as it does in the Action.
COPY pyproject.toml README.md LICENSE requirements/checker.txt /tmp/torchgate/
COPY checker /tmp/torchgate/checker
RUN python3 -m venv /opt/torchgate \
 && /opt/torchgate/bin/pip install --no-cache-dir --require-hashes -r /tmp/torchgate/checker.txt \
 && /opt/torchgate/bin/pip install --no-cache-dir --no-deps /tmp/torchgate \
 && ln -s /opt/torchgate/bin/torchgate /usr/local/bin/torchgate \
 && rm -rf /tmp/torchgate /tmp/*.txt

# 1001 owns the workspace on GitHub's hosted runners, so a job container can write there.
RUN useradd --uid 1001 --create-home torchgate \
 && git config --system --add safe.directory '*'
USER 1001
ENV PATH=/opt/torch/bin:$PATH PJRT_DEVICE=${PLATFORM}
# Builds the virtual chips' libraries into the user's cache, and shows that they work.
RUN for chip in h100 v6e-1; do \
      mkdir /tmp/first && (cd /tmp/first && torchgate init --virtual $chip && torchgate update) \
      && rm -rf /tmp/first || exit 1; \
    done
WORKDIR /project
CMD ["torchgate", "check"]
