# In Amplifier's dialect. The models are for Claude Code; another CLI uses its default for every step.
name: review
description: Reviews a file or directory. A small model sorts the findings, and a large one is called only if they need it.
version: 1.0.0
tags: [review]
context:
  target: .
steps:
  - id: read
    agent: self
    mode: explore
    provider: anthropic
    model: claude-sonnet-*
    prompt: Review the code at {{target}}. List each defect with its file, its line and what would go wrong.
    output: findings

  - id: triage
    agent: self
    mode: explore
    provider: anthropic
    model: claude-haiku-*
    prompt: |
      How severe is the worst of these findings? Answer with one word in lower case: none, low, high or critical.

      {{findings}}
    output: severity

  - id: advise
    condition: "{{severity}} == 'low'"
    agent: self
    mode: explore
    provider: anthropic
    model: claude-sonnet-*
    prompt: |
      Suggest the smallest fix for each of these findings in {{target}}.

      {{findings}}
    output: advice

  # Any answer but the two mild ones gets the closer look.
  - id: scrutinise
    condition: "{{severity}} != 'none' and {{severity}} != 'low'"
    agent: self
    mode: explore
    provider: anthropic
    model: claude-opus-*
    prompt: |
      Check each of these findings against the code in {{target}}. Drop those that are wrong, and give a fix for the rest.

      {{findings}}
    output: advice
