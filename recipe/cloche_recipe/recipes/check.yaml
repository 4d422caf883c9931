name: check
description: Run the project's tests and keep their log. Give `-c command=...` to choose how.
context:
  command: ""
steps:
  - id: detect
    condition: command == ''
    command: |
      if grep -qsE '^([^#=:[:space:]]+ +)*test( [^=:]*)?:([^=]|$)' GNUmakefile makefile Makefile; then
        echo "make test"
      elif [ -x .venv/bin/pytest ]; then
        echo ".venv/bin/pytest"
      elif grep -qsE '"test" *:' package.json; then
        echo "npm test"
      elif [ -f Cargo.toml ]; then
        echo "cargo test"
      elif [ -f go.mod ]; then
        echo "go test ./..."
      else
        echo "Found no tests to run. Say how to run them with -c command='...'" >&2
        exit 1
      fi
    output: command
  - id: test
    command: |
      set -o pipefail
      bash -e -o pipefail -c {{command}} 2>&1 | tee "$AMPLIHACK_WORKFLOW_ARTIFACT_DIR/check.log"
