name: Slow tests

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # The comparison with llama.cpp installs it from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The replicas' tests run Ray in a network namespace, which Ubuntu keeps from other users than root.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-slow
