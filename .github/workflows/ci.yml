name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    # The tests mount filesystems and switch users, and Debian has every program that they drive.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --volume /dev:/dev
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
      - run: rustup target add aarch64-apple-darwin && .ci/check-macos

  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Install the GNU tools that the tests' scripts are written for
        run: |
          brew install coreutils findutils gnu-sed
          for tools in coreutils findutils gnu-sed; do echo "$(brew --prefix "$tools")/libexec/gnubin"; done >>"$GITHUB_PATH"
      - run: cargo test --locked --no-fail-fast

  windows:
    runs-on: windows-2025
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test --locked --test windows
