# Runs `audit check` on a change, and shows its findings as annotations and in code scanning.
# Call it from any repository; docs/audit/check.md shows how.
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
      code-scanning:
        description: Whether to upload the findings to code scanning. A refused upload fails nothing.
        type: boolean
        default: true
      python-version:
        type: string
        default: "3.12"

jobs:
  check:
    runs-on: ubuntu-latest
    # It has the caller's permissions. Asking for more would stop it where code scanning is not granted.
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

      - name: Check
        id: check
        env:
          AUDIT: ${{ inputs.audit }}
          OPTIONS: ${{ inputs.options }}
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        run: |
          read -r -a options <<< "$OPTIONS"
          # The first push of a branch, and a forced one, name no commit that is here.
          if [ -n "$BASE" ] && ! git cat-file -e "$BASE^{commit}" 2> /dev/null; then
            BASE=$(git rev-parse --verify --quiet HEAD~ || true)
          fi
          "$AUDIT" check ${BASE:+--since "$BASE"} "${options[@]}" --format github

      # For a push this is the whole tree, because code scanning closes every alert that an upload leaves out.
      - name: Write SARIF
        id: sarif
        if: ${{ !cancelled() && inputs.code-scanning && steps.check.outcome != 'skipped' }}
        env:
          AUDIT: ${{ inputs.audit }}
          OPTIONS: ${{ inputs.options }}
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
        run: |
          read -r -a options <<< "$OPTIONS"
          "$AUDIT" check ${BASE:+--since "$BASE"} "${options[@]}" --skip gates --format sarif -o "$RUNNER_TEMP/audit.sarif" || status=$?
          # 2 and 3 mean that not everything was checked, so an upload would close alerts that still stand.
          if [ "${status:-0}" -le 1 ]; then echo "complete=true" >> "$GITHUB_OUTPUT"; fi

      - name: Upload SARIF
        if: ${{ !cancelled() && steps.sarif.outputs.complete == 'true' }}
        continue-on-error: true # Code scanning may be off, and a fork's token cannot write to it.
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
