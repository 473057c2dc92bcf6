name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # The replicas' tests run Ray in a network namespace, which Ubuntu keeps from other users than root.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  audit:
    uses: ./.github/workflows/audit.yml
    permissions:
      actions: read
      contents: read
      security-events: write
    with:
      install: python -m venv .venv && .venv/bin/pip install ./tools
      audit: .venv/bin/audit
      options: --skip gates # the test job runs them
