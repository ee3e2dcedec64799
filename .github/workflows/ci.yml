name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  all-checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          # The package check clones this checkout, which a shallow one does not allow.
          fetch-depth: 0
      - run: rustup toolchain install && rustup toolchain install nightly --profile minimal
      - run: .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install
      # The benchmarks need Linux.
      - run: cargo test --workspace --exclude shardwheel-benches --exclude shardwheel-soak --all-features
