# The standard image with one agent CLI, taken from its maker's wheel.
ARG BASE=cloche-standard
FROM ${BASE} AS download
ARG WHEEL
COPY certificates.pem /certificates.pem
RUN python3 -m venv /pip \
 && /pip/bin/pip install --quiet --cert /certificates.pem --no-deps --only-binary :all: --target /agent "$WHEEL"

FROM ${BASE}
ARG PROGRAM
COPY --from=download /agent /opt/agent
RUN chmod +x "/opt/agent/$PROGRAM" && ln -s "/opt/agent/$PROGRAM" /usr/local/bin/
