name: CI

on:
  pull_request:
  push:
    branches: [main]

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

permissions: {}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install the tools that the runner lacks
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap libarchive-tools podman socat
          "$CONDA/bin/conda" create --quiet --yes --prefix "$PWD/.tools" --override-channels --channel conda-forge act actionlint
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/check

  # GitHub's macOS runners have no Docker, so this covers the process sandbox and what needs no sandbox.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: make demo
      - run: >-
          .venv/bin/pytest -n auto tests/authoring tests/cli tests/example tests/gateway tests/graders tests/mocks
          tests/recordings tests/results tests/sandbox tests/suite tests/verdict

  example:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      actions: read # the base result
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Start the scripted model
        run: |
          make .venv/installed
          .venv/bin/python -m evalgate.scripted --port 8787 >"$RUNNER_TEMP/scripted.log" 2>&1 &
          curl --silent --retry 20 --retry-delay 1 --retry-connrefused --output /dev/null http://127.0.0.1:8787
      - uses: ./ # zizmor: ignore[self-repository] actionlint does not know the newer syntax.
        with:
          path: evalgate/example
          name: scripted-example
          anthropic-api-key: scripted-model-takes-any-key
          anthropic-base-url: http://127.0.0.1:8787
          model: claude-sonnet-5
          judge-model: claude-haiku-4-5
          # Recordings would hide a change to the scripted model, whose address stays the same.
          cache: "off"
