name: evalgate

on:
  pull_request:
  merge_group:
  push:
    branches: [main] # supplies the shared recordings and the base result
  workflow_dispatch:

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

permissions:
  contents: read
  actions: read # the base result
  pull-requests: write # the comment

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
