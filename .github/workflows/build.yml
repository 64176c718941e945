# This workflow has never run on GitHub, and snugfit has never been built on a Mac.
name: build

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Lint, test and sanitize
        if: runner.os == 'Linux'
        run: .ci/run
      # The tests marked `macos` compare our emulation of Core ML with Core ML itself.
      - name: Test
        if: runner.os == 'macOS'
        run: ./dev test
      - name: Build the wheel
        run: ./dev wheel
      - name: Use the wheel outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          python -m venv user
          user/bin/pip install "$GITHUB_WORKSPACE"/dist/*.whl
          user/bin/snugfit sweep "$GITHUB_WORKSPACE/examples/digits/model" -o variants
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
