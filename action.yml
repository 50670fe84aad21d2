name: Export and verify a model
description: Exports a model with pgc-export, and checks that the bundle gives the model's answers.

inputs:
  backbone:
    description: cav-mae, clip, siglip, clap, timm, hf or onnx. Without it, the checkpoint decides.
  checkpoint:
    description: A Hugging Face name, or a file or folder in the workspace.
  labels:
    description: The file of labels.
  preprocess:
    description: For an ONNX file, imagenet or the file that says how its input is prepared.
  samples:
    description: A recording or a folder of your own clips, on which parity is checked too.
  target:
    description: cpu, cuda, tensorrt or openvino.
    default: cpu
  precision:
    description: fp32, fp16 or int8.
    default: fp32
  export-arguments:
    description: More arguments for pgc-export, one on each line.
  against:
    description: An earlier bundle. The report lists the answers on the samples that differ from its.
  max-changed:
    description: The percentage of those answers above which the job fails.
  bundle:
    description: The folder to write the bundle to.
    default: bundle
  reports:
    description: The folder for verify.txt, verify.json and verify.xml (JUnit).
    default: pgc-reports
  install:
    description: Give false if the runner has pgc-edge and its engine already, as a Jetson must.
    default: "true"

outputs:
  device:
    description: The device that ran the bundle. It is cpu for a GPU target on a runner with no GPU.
    value: ${{ steps.choose.outputs.device }}

# Inputs reach the shell only as variables, so none of their text is ever run.
runs:
  using: composite
  steps:
    - name: Choose the device
      id: choose
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
      run: |
        case "$TARGET" in
          cpu | openvino) device=$TARGET ;;
          cuda | tensorrt)
            device=cpu
            if [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* || -e /etc/nv_tegra_release ]]; then
              device=$TARGET
            fi
            ;;
          *)
            echo "Error: the target is unknown; choose cpu, cuda, tensorrt or openvino" >&2
            exit 1
            ;;
        esac
        echo "device=$device" >>"$GITHUB_OUTPUT"

    - if: inputs.install == 'true'
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"

    - name: Install pgc-edge
      if: inputs.install == 'true'
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
        DEVICE: ${{ steps.choose.outputs.device }}
      run: |
        case "$DEVICE" in
          cpu | cuda) extras=export,$DEVICE ;; # each brings its own build of ONNX Runtime
          *) extras=export,cpu,$DEVICE ;;
        esac
        packages=("${GITHUB_ACTION_PATH}[$extras]")
        if [[ $TARGET == tensorrt && $DEVICE == cpu ]]; then
          packages+=(tensorrt-rtx-cu13-bindings tensorrt-rtx-cu13-libs) # which build with no GPU
        fi
        python -m pip install "${packages[@]}"

    - name: Export
      shell: bash
      env:
        BACKBONE: ${{ inputs.backbone }}
        CHECKPOINT: ${{ inputs.checkpoint }}
        LABELS: ${{ inputs.labels }}
        PREPROCESS: ${{ inputs.preprocess }}
        SAMPLES: ${{ inputs.samples }}
        TARGET: ${{ inputs.target }}
        PRECISION: ${{ inputs.precision }}
        EXPORT_ARGUMENTS: ${{ inputs.export-arguments }}
        BUNDLE: ${{ inputs.bundle }}
      run: |
        mapfile -t more < <(grep . <<<"$EXPORT_ARGUMENTS")
        pgc-export --target "$TARGET" --precision "$PRECISION" --output "$BUNDLE" \
          ${BACKBONE:+--backbone "$BACKBONE"} ${CHECKPOINT:+--checkpoint "$CHECKPOINT"} \
          ${LABELS:+--labels "$LABELS"} ${PREPROCESS:+--preprocess "$PREPROCESS"} \
          ${SAMPLES:+--samples "$SAMPLES"} "${more[@]}"

    - name: Verify
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
        DEVICE: ${{ steps.choose.outputs.device }}
        SAMPLES: ${{ inputs.samples }}
        AGAINST: ${{ inputs.against }}
        MAX_CHANGED: ${{ inputs.max-changed }}
        BUNDLE: ${{ inputs.bundle }}
        REPORTS: ${{ inputs.reports }}
      run: |
        verify() {
          if [[ $DEVICE != "$TARGET" ]]; then
            echo "This runner has no GPU, so the bundle for $TARGET is checked on the CPU alone."
            if [[ $TARGET == tensorrt ]]; then pgc build --no-run -- "$BUNDLE"; fi
          fi
          pgc verify --device "$DEVICE" --report "$REPORTS/verify.txt" \
            --report "$REPORTS/verify.json" --report "$REPORTS/verify.xml" \
            ${AGAINST:+--against "$AGAINST" --samples "${SAMPLES:?against needs samples}"} \
            ${MAX_CHANGED:+--max-changed "$MAX_CHANGED"} -- "$BUNDLE"
        }
        # Indented, it is a block of code in the job's summary.
        verify 2>&1 | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
