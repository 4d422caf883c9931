# Copy to .github/workflows/. Set the repository variable CLOCHE_SOURCE to what pip should install,
# such as git+https://HOST/OWNER/cloche@COMMIT.
name: recipe
on: [push, pull_request]

permissions:
  contents: read

jobs:
  recipe:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Cloche
        env:
          SOURCE: ${{ vars.CLOCHE_SOURCE }}
        run: pipx install "$SOURCE"
      - name: Run the recipe
        env:
          AMPLIHACK_RECIPE_LOG_JSONL: ${{ runner.temp }}/events.jsonl
        run: cloche recipe run .claude/recipes/check.yaml --policy ci --verbose
      - name: Collect its result, logs and artifacts
        if: always()
        run: cloche runs export "$RUNNER_TEMP/run"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cloche-run
          path: |
            ${{ runner.temp }}/run/cloche-run
            ${{ runner.temp }}/events.jsonl
