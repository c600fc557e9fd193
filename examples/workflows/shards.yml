# Splits one suite across runners. Make the job `evalgate` the required check.
name: evalgate

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

permissions: {}

jobs:
  shard:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # the base result
      pull-requests: read # which were merged, to take over their recordings
    strategy:
      fail-fast: false # a failing shard must not cancel the others
      matrix:
        shard: [1/2, 2/2]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/evalgate@v1
        with:
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          model: claude-sonnet-5
          judge-model: claude-haiku-4-5
          max-cost-usd: 20 # for all shards together
          shard: ${{ matrix.shard }}

  evalgate:
    needs: shard
    if: always() # a skipped job would count as a passed check
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # the base result
      pull-requests: write # the comment
    steps:
      - uses: OWNER/evalgate@v1
        with:
          merge: true
