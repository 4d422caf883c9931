name: demo
description: Shows what a recipe can and cannot do inside Cloche.
context:
  who: world
steps:
  - id: greet
    command: echo "Hello, {{who}}, from $(uname -n)"
    output: greeting

  - id: write-a-file
    command: echo {{greeting}} > greeting.txt && echo "wrote greeting.txt, which is held for review"

  - id: look-around
    command: |
      interfaces=$(ls /sys/class/net | paste -sd, -)
      writable=$(touch /usr/probe 2>/dev/null && echo true || echo false)
      echo "{\"interfaces\": \"$interfaces\", \"system_is_writable\": $writable}"
    parse_json: true
    output: sandbox

  - id: confirm
    condition: not sandbox.system_is_writable
    command: echo "The system is read-only, and the only network is {{sandbox.interfaces}}."
