# Runs `audit check` and uploads its findings to code scanning. Call it from any repository;
# docs/audit/check.md shows how.
name: Audit

on:
  workflow_call:
    inputs:
      install:
        description: Shell commands that install `audit`, and whatever the gates need in order to run.
        type: string
        required: true
      audit:
        description: The path of the `audit` command.
        type: string
        default: audit
      options:
        description: More options for `audit check`, separated by spaces.
        type: string
        default: ""
      squash:
        description: Whether pull requests are squashed, so that their title and body must pass as a commit message.
        type: boolean
        default: false
      python-version:
        type: string
        default: "3.12"

jobs:
  check:
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # --since needs the merge base.
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: ${{ inputs.python-version }}

      - name: Install
        env:
          INSTALL: ${{ inputs.install }}
        run: bash -e -o pipefail -c "$INSTALL"

      # A push is checked whole, because code scanning closes every alert that an upload leaves out.
      - name: Check
        id: check
        env:
          AUDIT: ${{ inputs.audit }}
          OPTIONS: ${{ inputs.options }}
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
        run: |
          read -r -a options <<< "$OPTIONS"
          "$AUDIT" check ${BASE:+--since "$BASE"} "${options[@]}" --format sarif -o "$RUNNER_TEMP/audit.sarif" || status=$?
          # 2 and 3 mean that not everything was checked, so an upload would close alerts that still stand.
          if [ "${status:-0}" -le 1 ]; then echo "complete=true" >> "$GITHUB_OUTPUT"; fi
          exit "${status:-0}"

      - name: Upload SARIF
        if: ${{ !cancelled() && steps.check.outputs.complete == 'true' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ runner.temp }}/audit.sarif
          category: audit

      # A squash merge makes these the commit message.
      - name: Check the pull request's title and body
        if: ${{ !cancelled() && inputs.squash && github.event_name == 'pull_request' && steps.check.outcome != 'skipped' }}
        env:
          AUDIT: ${{ inputs.audit }}
          TITLE: ${{ github.event.pull_request.title }}
          BODY: ${{ github.event.pull_request.body }}
        run: |
          printf '%s\n\n%s\n' "$TITLE" "$BODY" > "$RUNNER_TEMP/message.txt"
          "$AUDIT" check --only commits --message "$RUNNER_TEMP/message.txt"
