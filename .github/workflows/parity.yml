# Exports the demo and verifies it on each push. For a model of your own, copy this file to the
# model's repository, write OWNER/pgc-edge@VERSION in place of ./, and change the inputs.
name: parity

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  parity:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: cpu, precision: fp32 }
          - { target: cpu, precision: int8 }
          - { target: tensorrt, precision: fp16 }
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: ./
        with:
          backbone: cav-mae
          samples: models/pgc_models/demo/digits.mp4
          target: ${{ matrix.target }}
          precision: ${{ matrix.precision }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}-${{ matrix.precision }}
          path: |
            bundle
            pgc-reports
