# `language: python` would install this repository's root, which is the engine: torch and a compiler.
- id: audit-check
  name: audit check
  description: Dead guards, owed rows, anchors, records and test registration. Gates are left to CI.
  language: script
  entry: tools/pre-commit-audit check --skip gates
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0

- id: audit-message
  name: audit commit message
  description: The subject style and the trailers that the audit's settings ask for.
  language: script
  entry: tools/pre-commit-audit check --only commits --message
  stages: [commit-msg]
  minimum_pre_commit_version: 3.2.0
