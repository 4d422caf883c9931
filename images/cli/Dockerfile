# Cloche itself, for compose.yaml. Steps never run in this image.
ARG BASE=debian:bookworm-20250520-slim@sha256:90522eeb7e5923ee2b871c639059537b30521272f10ca86fdbbbb2b75a8c40cd
FROM ${BASE}
RUN dpkg --status ca-certificates git python3-venv >/dev/null 2>&1 \
 || { apt-get update && apt-get install --yes --no-install-recommends ca-certificates git python3-venv \
      && rm -rf /var/lib/apt/lists/*; }
COPY . /source
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv \
 && UV_PROJECT_ENVIRONMENT=/opt/cloche /opt/uv/bin/uv sync --project /source --python /usr/bin/python3 \
      --frozen --no-default-groups --no-editable --compile-bytecode --no-cache \
 && rm -rf /opt/uv
ENV XDG_STATE_HOME=/data/state XDG_CACHE_HOME=/data/cache
ENTRYPOINT ["/opt/cloche/bin/cloche"]
