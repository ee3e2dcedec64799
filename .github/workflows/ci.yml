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
      - run: rustup toolchain install
      - run: .ci/run

  minimum-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: .ci/check-minimum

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

  cross-built:
    strategy:
      fail-fast: false
      matrix:
        system: [arm, i686, musl, windows]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install
      - run: .ci/check-system ${{ matrix.system }}

  miri:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # crossbeam-epoch's intrusive list is accepted only under Tree Borrows, and a thread may
      # outlive the test that started it.
      MIRIFLAGS: -Zmiri-tree-borrows -Zmiri-permissive-provenance -Zmiri-ignore-leaks
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install nightly --profile minimal --component miri,rust-src
      # Miri is slow, so these are tests that use few timers.
      - run: cargo +nightly miri test --package shardwheel --lib -- sync:: raw::panic
      - run: >-
          cargo +nightly miri test --package shardwheel --test promises --
          cancel:: manual:: reset:: thread_exit::
