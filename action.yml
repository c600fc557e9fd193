name: evalgate
description: Run a Claude Code plugin's evals with and without the plugin, comment with Δ per case, and gate the change.
branding:
  icon: check-circle
  color: orange

inputs:
  # What most workflows need
  anthropic-api-key:
    description: An Anthropic API key.
  path:
    description: A plugin or marketplace folder, or a folder or file of a suite.
    default: .
  model:
    description: The agent's model, for every case.
  judge-model:
    description: The model of judges and agent mocks. By default, haiku.
  threshold:
    description: The score that each case must reach.
    default: "0.8"
  max-cost-usd:
    description: Stop before the provider's bill passes this.
    default: "20"

  # Which cases run
  case:
    description: Run cases whose name matches this glob. One a line.
  tag:
    description: Run cases that have any of these tags. Separate them by spaces or commas.
  eval-dir:
    description: The suite's folder below the plugin.
  runs:
    description: Runs per case and arm, in place of each case's own.
  ablation:
    description: "Whether cases also run without the plugin. One of: none, with-without."
  models:
    description: Run the suite on each of these models.
  free-only:
    description: Skip graders that call a judge.
  dry-run:
    description: Say what would run and about what it would cost, for free.

  # Gates
  min-delta:
    description: Fail a case whose Δ is below this.
  fail-on-regression:
    description: Fail on a drop from the base that is beyond noise.
  report-only:
    description: Report failed score gates without failing.
  max-runs:
    description: "The most runs per arm for confirming a near miss: 15 where confirmation is on."
  rules:
    description: Gate rules to use in place of the suite's evalgate.yaml.
  history:
    description: A history for the gates to read, and to extend with this result. By default, the one in the default branch's artifact.

  # Comparing versions
  base:
    description: An earlier result document to compare with. By default, the base branch's latest.
  against:
    description: A git ref or a folder whose plugin is run on today's cases, as the base.
  margin:
    description: The change in mean score within which two versions count as the same. By default, 0.2.
  judge-ties:
    description: Have the judge compare the two versions' results where their scores are equal.

  # What runs may use
  allow-tools:
    description: Grant these tools to every case. Separate them by spaces or commas.
  disallow-tools:
    description: Keep these tools from every case. Separate them by spaces or commas.
  allow-hosts:
    description: Hosts that runs may reach. Separate them by spaces or commas.
  scaffold:
    description: Run scaffold scripts and command graders. On in a container.
  mocks:
    description: "Answer MCP calls from mocks, or start the real servers. One of: record, off."
  allow-real-servers:
    description: Start the plugin's MCP servers that have no mock.
  user-config:
    description: A value for one of the plugin's userConfig options. One a line.
  dockerfile:
    description: Dockerfile lines that add your toolchain.
  image:
    description: Your own image for runs. It needs glibc, bash, git, tar and python3.
  claude-version:
    description: Another Claude Code, as a version or `latest`. It needs npm on the runner.

  # Other credentials
  anthropic-auth-token:
    description: A bearer token for a company gateway.
  anthropic-base-url:
    description: The address of a company gateway.
  claude-code-oauth-token:
    description: A subscription token from `claude setup-token`.
  github-token:
    description: The token that posts the comment, reads earlier results and recordings, and fetches commits to compare with.
    default: ${{ github.token }}

  # Time and money
  deadline-minutes:
    description: Stop after this long, with a partial result. The image's build counts.
    default: "330"
  concurrency:
    description: The most runs at once. By default it follows memory and the provider.
  outage-seconds:
    description: How long to wait for a failing provider. By default, 600.
  price:
    description: A model's dollars per million tokens. One a line.

  # Reusing runs
  cache:
    description: >-
      Use recordings, add a few fresh runs to them, renew them, allow nothing else, or ignore them.
      One of: use, extend, refresh, only, off.
      By default `use`, and `extend` in a scheduled run.
  save-cache:
    description: Save new recordings and images to the Actions cache, and hand recordings over at the merge.
    default: "true"
  cache-days:
    description: Days until a recording expires. By default, 30.
  cache-mb:
    description: The size that recordings are pruned to. By default, 500.

  # The comment and the reports
  comment:
    description: Post the comment on the pull request.
    default: "true"
  name:
    description: Names the comment and the artifact. By default it follows the suite, model, ablation and filters.
  junit:
    description: Write JUnit XML here.
  traces:
    description: >-
      Whose traces and transcripts the results show. `offline` leaves out runs with network grants or real servers.
      One of: all, offline, none.
    default: offline
  keep-temp:
    description: Keep each run's workspace beside its trace.
  verbose:
    description: Print each grader's verdict and each retry.
  retention-days:
    description: How long GitHub keeps the artifact. By default, as long as the repository's settings say.

  # Forks and shards
  pass-unevaluated:
    description: Pass, with a notice, a run for a fork or Dependabot that has no key and lacks recordings.
    default: "false"
  pull-request:
    description: In a manual run, the pull request whose commit is checked out. Such a run saves no recordings.
  shard:
    description: Run part I of N, with that share of the cap.
  merge:
    description: Join the shards of this workflow run, in place of running the suite.
    default: "false"
  merge-files:
    description: Join these result documents, in place of running the suite. One path or glob a line.

outputs:
  exit-code:
    description: The code that the action ends with.
    value: ${{ steps.evaluate.outputs.exit-code || '2' }}
  passed:
    description: Whether every gate passed. A failed gate makes it false even if `report-only` keeps the check green.
    value: ${{ steps.evaluate.outputs.passed || 'false' }}
  partial:
    description: Whether any planned run is missing from the result.
    value: ${{ steps.evaluate.outputs.partial || 'false' }}
  partial-reason:
    description: Why the result is partial.
    value: ${{ steps.evaluate.outputs.partial-reason }}
  score:
    description: The mean score with the plugin. Empty if the result is partial, or if a run with the plugin failed to start.
    value: ${{ steps.evaluate.outputs.score }}
  delta:
    description: The mean Δ. Empty if the result is partial, or if no case was scored both with and without the plugin.
    value: ${{ steps.evaluate.outputs.delta }}
  answer:
    description: "How the change compares with the base. One of: better, worse, same, undecided. Empty if nothing was compared."
    value: ${{ steps.evaluate.outputs.answer }}
  cost-usd:
    description: The money spent.
    value: ${{ steps.evaluate.outputs.cost-usd }}
  results-path:
    description: The path of results.json.
    value: ${{ steps.evaluate.outputs.results-path }}
  results-dir:
    description: The folder that holds results.json, report.html and the traces.
    value: ${{ steps.prepare.outputs.results-dir }}
  artifact-name:
    description: The name of the artifact.
    value: ${{ steps.prepare.outputs.artifact }}
  artifact-url:
    description: The address of the artifact. Empty if nothing was uploaded.
    value: ${{ steps.upload.outputs.artifact-url }}

# Python runs in the action's folder, with -BES, so that it imports nothing from the workspace or the runner's
# packages. `exec` lets a cancelled job's signal reach it.
runs:
  using: composite
  steps:
    - name: Prepare
      id: prepare
      shell: bash
      working-directory: ${{ github.action_path }}
      env:
        EVALGATE_INPUTS: ${{ toJSON(inputs) }}
      run: exec python3 -BES -m evalgate.action.host prepare

    - name: Restore the images
      id: images
      if: steps.prepare.outputs.images-key
      continue-on-error: true
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.images }}
        key: ${{ steps.prepare.outputs.images-key }}
        restore-keys: ${{ steps.prepare.outputs.images-prefix }}

    - name: Restore the base branch's recordings
      if: steps.prepare.outputs.restore == 'true'
      continue-on-error: true
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.recordings }}
        key: ${{ steps.prepare.outputs.cache-key }}
        restore-keys: ${{ steps.prepare.outputs.shared-prefixes }}

    - name: Restore this ref's recordings
      if: steps.prepare.outputs.restore == 'true' && steps.prepare.outputs.own-prefixes
      continue-on-error: true
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.own-path }}
        key: ${{ steps.prepare.outputs.cache-key }}
        restore-keys: ${{ steps.prepare.outputs.own-prefixes }}

    - name: Restore this shard's recordings
      if: steps.prepare.outputs.restore == 'true' && steps.prepare.outputs.shard-prefixes
      continue-on-error: true
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.additions }}
        key: ${{ steps.prepare.outputs.cache-key }}
        restore-keys: ${{ steps.prepare.outputs.shard-prefixes }}

    - name: Download the shards
      if: steps.prepare.outputs.download == 'true'
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ steps.prepare.outputs.shard-pattern }}
        path: ${{ steps.prepare.outputs.shards }}

    - name: Download the shards' recordings
      if: steps.prepare.outputs.download == 'true' && steps.prepare.outputs.restore == 'true'
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ steps.prepare.outputs.shard-package-pattern }}
        path: ${{ steps.prepare.outputs.shard-packages }}

    - name: Evaluate
      id: evaluate
      shell: bash
      working-directory: ${{ github.action_path }}
      env:
        EVALGATE_INPUTS: ${{ toJSON(inputs) }}
        EVALGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
        EVALGATE_ACTION_STARTED: ${{ steps.prepare.outputs.started }}
        EVALGATE_IMAGES_MISSED: ${{ steps.prepare.outputs.images-key && !steps.images.outputs.cache-matched-key }}
      run: exec python3 -BES -m evalgate.action.host evaluate

    - name: Collect new recordings
      id: collect
      if: always() && steps.prepare.outputs.restore == 'true'
      continue-on-error: true
      shell: bash
      working-directory: ${{ github.action_path }}
      env:
        EVALGATE_INPUTS: ${{ toJSON(inputs) }}
        EVALGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
      run: exec python3 -BES -m evalgate.action.host collect

    - name: Save recordings
      if: always() && steps.collect.outputs.save == 'true'
      continue-on-error: true
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.saved-path }}
        key: ${{ steps.prepare.outputs.cache-key }}

    - name: Upload the results
      id: upload
      if: always() && steps.evaluate.outputs.results-path && steps.prepare.outputs.upload == 'true'
      continue-on-error: true
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ steps.prepare.outputs.artifact }}
        path: ${{ steps.prepare.outputs.results-dir }}
        overwrite: true
        retention-days: ${{ steps.prepare.outputs.retention-days }}
        include-hidden-files: true # the traces of a suite below a folder such as .claude

    - name: Upload new recordings
      if: always() && steps.collect.outputs.package
      continue-on-error: true
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ steps.collect.outputs.artifact }}
        path: ${{ steps.collect.outputs.package }}
        overwrite: true
        retention-days: ${{ steps.collect.outputs.retention-days }}

    - name: Publish
      if: always() && steps.evaluate.outputs.results-path
      continue-on-error: true
      shell: bash
      working-directory: ${{ github.action_path }}
      env:
        EVALGATE_INPUTS: ${{ toJSON(inputs) }}
        EVALGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
        EVALGATE_CONTAINER_RAN: ${{ steps.evaluate.outputs.container-ran }}
        EVALGATE_ARTIFACT_URL: ${{ steps.upload.outputs.artifact-url }}
      run: exec python3 -BES -m evalgate.action.host publish

    - name: Export the images
      id: export
      if: ${{ !cancelled() && steps.prepare.outputs.save-images == 'true' && steps.evaluate.outputs.images-are-new == 'true' }}
      continue-on-error: true
      shell: bash
      working-directory: ${{ github.action_path }}
      env:
        EVALGATE_INPUTS: ${{ toJSON(inputs) }}
        EVALGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
      run: exec python3 -BES -m evalgate.action.host export

    - name: Save the images
      if: ${{ !cancelled() && steps.export.outputs.exported == 'true' }}
      continue-on-error: true
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.prepare.outputs.images }}
        key: ${{ steps.prepare.outputs.images-key }}

    - name: Finish
      if: always() && steps.prepare.outputs.folder
      shell: bash
      working-directory: ${{ github.action_path }}
      env:
        EVALGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
        EVALGATE_EXIT_CODE: ${{ steps.evaluate.outputs.exit-code }}
      run: exec python3 -BES -m evalgate.action.host finish
