# Adds a few fresh runs to the recordings, to catch model drift.
# Keep its inputs the same as the gate's, so that they share results and recordings.
name: evalgate-nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

concurrency:
  group: evalgate-${{ github.ref }} # the gate's group, so that the two extend the trend in turn

permissions:
  contents: read
  actions: read # the base result

jobs:
  evalgate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/evalgate@v1
        with:
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          model: claude-sonnet-5
          judge-model: claude-haiku-4-5
          threshold: 0.8
          max-cost-usd: 20
