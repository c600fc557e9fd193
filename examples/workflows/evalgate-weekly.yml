# Audits the suite: breaks the plugin a piece at a time, and lists what no case would miss.
name: evalgate-weekly

on:
  schedule:
    - cron: "41 4 * * 1"
  workflow_dispatch:

concurrency:
  group: evalgate-weekly

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: pipx install git+https://github.com/OWNER/evalgate@v1
      - uses: actions/cache/restore@v6
        with:
          path: ~/.cache/evalgate
          key: evalgate-audit-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: evalgate-audit-
      - run: >-
          evalgate audit . --mutants --judges --max-cost-usd 20
          --model claude-sonnet-5 --judge-model claude-haiku-4-5
          --json "$RUNNER_TEMP/audit/audit.json" --report "$RUNNER_TEMP/audit/audit.html"
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          EVALGATE_SANDBOX: docker
          EVALGATE_CACHE_PUBLIC: "true" # pull requests can read this cache
      - uses: actions/cache/save@v6
        if: always() # an audit that the cap stopped goes on from here
        with:
          path: ~/.cache/evalgate
          key: evalgate-audit-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: evalgate-audit
          path: ${{ runner.temp }}/audit
