name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_NO_CACHE_DIR: "1" # torch with its CUDA libraries does not fit on a runner's disk twice

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: "20"
      - uses: browser-actions/setup-chrome@v1
        id: chrome
      - run: python dev.py test
        env:
          MEMLENS_CHROMIUM: ${{ steps.chrome.outputs.chrome-path }}

  compatibility:
    strategy:
      fail-fast: false
      matrix:
        command: [long-tests, install-check, versions]
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones this checkout
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.13
      - uses: actions/setup-node@v4
        with:
          node-version: "20"
      - run: python dev.py ${{ matrix.command }}
