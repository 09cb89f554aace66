name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      # Ubuntu denies bubblewrap its namespaces, and the sandbox tests would be skipped.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  test-macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      # macOS has no bubblewrap, so the tests that need it, including those with an sshd, are skipped.
      - run: brew install tmux git-lfs git-crypt ripgrep fd
      - run: npm ci
      - run: npm test
