# `cloche image build --bootstrap` replaces BASE with one made from Debian's packages.
ARG BASE=debian:bookworm-20250520-slim@sha256:90522eeb7e5923ee2b871c639059537b30521272f10ca86fdbbbb2b75a8c40cd
FROM ${BASE}
COPY packages.txt /usr/share/cloche/packages.txt
RUN packages=$(cat /usr/share/cloche/packages.txt) \
 && { dpkg --status $packages >/dev/null 2>&1 \
      || { apt-get update \
           && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages; }; } \
 && rm -rf /var/lib/apt/lists/*
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
