name: hello
description: Say hello from inside the sandbox. Works anywhere and changes nothing.
context:
  who: world
steps:
  - id: greet
    command: echo "Hello, {{who}}"
  - id: look-around
    command: echo "This ran in a disposable container, in $PWD"
