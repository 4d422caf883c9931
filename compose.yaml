# Cloche for a machine with no Python. From the directory to work in:
#
#   docker compose -f /path/to/cloche/compose.yaml run --rm cloche recipe run RECIPE
#
# Only this container gets the engine's socket. Steps run in a second one, on a copy of the directory.
services:
  cloche:
    image: cloche-cli
    build:
      context: .
      dockerfile: images/cli/Dockerfile
    working_dir: ${PWD}
    network_mode: bridge
    init: true
    volumes:
      - { type: bind, source: /var/run/docker.sock, target: /var/run/docker.sock }
      - { type: bind, source: "${PWD}", target: "${PWD}" }
      - { type: volume, source: records, target: /data }

volumes:
  records:
