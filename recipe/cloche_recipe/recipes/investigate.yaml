name: investigate
description: Answer a question about the files in this directory, and keep the report. Needs `--agent`, but no git.
context:
  question: ""
context_validation:
  question: nonempty
steps:
  - id: explore
    mode: explore
    prompt: |
      Investigate this question by reading the files in the current directory:

      {{question}}

      List your findings, each with the file and line that shows it, and then what you could not find out.
    output: findings
  - id: verify
    mode: explore
    prompt: |
      The question was:

      {{question}}

      A first reader found:

      {{findings}}

      Check each finding against the files, and drop those that do not hold. Reply with only a report in
      Markdown: the answer, the evidence by file and line, and what is still unknown.
    output: report
  - id: keep-report
    command: printf '%s\n' {{report}} | tee "$AMPLIHACK_WORKFLOW_ARTIFACT_DIR/report.md"
