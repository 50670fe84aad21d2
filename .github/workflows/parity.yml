# Checks that your own checkpoint exports faithfully. Copy it to the repository that holds the
# checkpoint, and point the second checkout at your copy of pgc-edge.
name: parity

on:
  workflow_dispatch:
    inputs:
      checkpoint:
        description: A CAV-MAE checkpoint in this repository, vggsound or demo
        default: demo
      samples:
        description: A video or a folder of your own clips, in this repository
        default: pgc-edge/models/pgc_models/demo/digits.mp4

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
    env:
      CHECKPOINT: ${{ inputs.checkpoint }}
      SAMPLES: ${{ inputs.samples }}
      TARGET: ${{ matrix.target }}
      PRECISION: ${{ matrix.precision }}
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/checkout@v4
        with:
          repository: ${{ github.repository }}
          path: pgc-edge
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install './pgc-edge[export,cpu]'
      - name: Export, which fails on a miss and prints the measured and the allowed error
        run: |
          pgc-export --backbone cav-mae --checkpoint "$CHECKPOINT" --samples "$SAMPLES" \
            --target "$TARGET" --precision "$PRECISION" -o bundle
          pgc verify bundle --device cpu
      - uses: actions/upload-artifact@v4
        with:
          name: bundle-${{ matrix.target }}-${{ matrix.precision }}
          path: bundle
