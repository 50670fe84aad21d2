"""Each backbone's export, first result and frame, beside timm's own recipe or Optimum.

An export and a first result are whole processes, with the model downloaded and our cache empty.
A frame is a new 720p picture or 5 s of 16 kHz sound, to a label; ours is calibrated as well.
Optimum needs an older transformers, so give it a Python of its own, with optimum-onnx.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from timing import processor

RESNET, MOBILENET = "timm/resnet18.a1_in1k", "timm/mobilenetv3_large_100.ra_in1k"
# By name: the model, and its rival in backbone_runs.py.
CASES = {
    "resnet18": (RESNET, "timm_recipe"),
    "mobilenetv3": (MOBILENET, "timm_recipe"),
    "onnx": (RESNET, "plain_onnx"),
    "resnet50": ("microsoft/resnet-50", "optimum_pictures"),
    "vit": ("google/vit-base-patch16-224", "optimum_pictures"),
    "whisper": ("openai/whisper-tiny", "optimum_sound"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "optimum_sound"),
}
OUR_EXPORT = "from pgc_export.cli import export; export()"
TIMM_EXPORT = """import sys, timm, timm.utils.onnx
model = timm.create_model("hf-hub:" + sys.argv[1], pretrained=True, exportable=True)
timm.utils.onnx.onnx_export(model, sys.argv[2], batch_size=1, check_forward=True)"""
WITH_A_HEAD = """import sys, transformers as t
model = t.AutoModelForAudioClassification.from_pretrained(sys.argv[1], num_labels=10)
model.save_pretrained(sys.argv[2])
t.AutoFeatureExtractor.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"""


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if ended.returncode:
        raise click.ClickException(ended.stderr[-2000:])
    return time.perf_counter() - start, ended.stdout


def measure(
    case: str, folder: Path, optimum: str, samples: str | None, frames: int, threads: int
) -> None:
    (model, rival), python, options = CASES[case], sys.executable, []

    def report(who: str, export: float, python: str, contender: str, model: object) -> None:
        command = [python, Path(__file__).with_name("backbone_runs.py"), contender, model]
        first, frame = timed(*command, 1, threads)[0], timed(*command, frames, threads)[1]
        print(f"{case:12}{who:18}{export:9.1f}{first:16.2f}{float(frame.split()[-1]):10.1f}")

    if rival == "optimum_sound":  # these are published without a classifier
        timed(python, "-c", WITH_A_HEAD, model, model := folder / "model")
    if rival.startswith("optimum"):
        task = "audio-classification" if rival == "optimum_sound" else "image-classification"
        exporter = [optimum, "-m", "optimum.exporters.onnx", "--task", task]
        export = timed(*exporter, "--model", model, folder / "theirs")[0]
        report("Optimum", export, optimum, rival, folder / "theirs")
    else:
        export = timed(python, "-c", TIMM_EXPORT, model, folder / "theirs.onnx")[0]
        if rival == "plain_onnx":
            model, options = folder / "theirs.onnx", ["--preprocess", "imagenet"]
        report("timm" if rival == "timm_recipe" else "ONNX Runtime", export, python, rival, model)
    precisions = {"fp32": []}
    if rival != "optimum_sound" and samples:
        precisions["int8"] = ["--precision", "int8", "--samples", samples]
    for precision, more in precisions.items():
        given = ["--checkpoint", model, *options, *more, "-o", folder / precision]
        report(
            f"ours, {precision}",
            timed(python, "-c", OUR_EXPORT, *given)[0],
            python,
            "ours",
            folder / precision,
        )


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--optimum", default=sys.executable, help="A Python that has Optimum.")
@click.option("--samples", help="Photographs, to time int8 too.")
@click.option("--frames", default=21)
@click.option("--threads", default=1)
def main(
    cases: tuple[str, ...], optimum: str, samples: str | None, frames: int, threads: int
) -> None:
    from huggingface_hub import constants

    os.environ |= {"HF_HOME": constants.HF_HOME, "OMP_NUM_THREADS": str(threads)}
    print(f"{processor()}, {threads} thread(s) for frames")
    print(f"{'':30}{'export s':>9}{'first result s':>16}{'frame ms':>10}")
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            measure(case, Path(folder), optimum, samples, frames, threads)


if __name__ == "__main__":
    main()
