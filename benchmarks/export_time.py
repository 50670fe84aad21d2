"""A whole pgc-export command, against a script with torch.onnx.export and one check of it.

The script runs with torch's default exporter, and with the deprecated one that uses TorchScript.
All start from weights that are on the disk already, and ours from an empty cache of its own.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from huggingface_hub import constants

from tables import heading, row
from timing import processor

WAYS = "default", "TorchScript", "pgc-export"
LABELS = ["a person", "a car", "a dog", "a cat", "a parcel"]
TIMM = """
import timm
model = timm.create_model("hf-hub:" + name, pretrained=True).eval()
"""
SIGLIP = f"""
import transformers
whole = transformers.AutoModel.from_pretrained(name).eval()
prompts = ["a photo of " + x for x in {LABELS}]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
tokens = tokenizer(prompts, padding="max_length", return_tensors="pt")["input_ids"]
torch.save(whole.get_text_features(tokens).pooler_output, path + ".head")
model = whole.vision_model
"""
PLAIN = """
import sys, numpy as np, onnxruntime, torch
name, path, way = sys.argv[1:]
torch.set_grad_enabled(False)
{load}
pixels = torch.randn(1, 3, 224, 224)
torch.onnx.export(model, (pixels,), path, input_names=["pixels"], dynamo=way == "default")
found = onnxruntime.InferenceSession(path).run(None, dict(pixels=pixels.numpy()))[-1]
np.testing.assert_allclose(found[0], model(pixels)[-1].squeeze(), atol=1e-3)
"""
MODELS = {
    "timm/mobilenetv3_large_100.ra_in1k": TIMM,
    "timm/resnet50.a1_in1k": TIMM,
    "google/siglip-base-patch16-224": SIGLIP,
}


def seconds(name: str, way: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        (labels := Path(scratch, "labels.txt")).write_text("\n".join(LABELS))
        ours = [Path(sys.executable).with_name("pgc-export"), "--checkpoint", name, "-o", "bundle"]
        ours += ["--labels", labels] * (MODELS[name] is SIGLIP)
        plain = [sys.executable, "-c", PLAIN.format(load=MODELS[name]), name, "plain.onnx"]
        command = ours if way == "pgc-export" else [*plain, way]
        settings = os.environ | {"XDG_CACHE_HOME": scratch, "HF_HOME": constants.HF_HOME}
        start = time.perf_counter()
        subprocess.run(command, cwd=scratch, env=settings, check=True, capture_output=True)
        return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--only", default="", help="Export the models with this in their name.")
@click.option("--rounds", default=2, help="The quickest counts, as the first may download.")
def main(only: str, rounds: int) -> None:
    print(f"{processor()}, {len(os.sched_getaffinity(0))} core(s)")
    heading("Model", *WAYS, "Times as fast as each")
    for name in (x for x in MODELS if only in x):
        turns = [[seconds(name, way) for way in WAYS] for _ in range(rounds)]
        times = [min(x) for x in zip(*turns, strict=True)]
        ratios = " and ".join(f"{x / times[-1]:.2f}" for x in times[:-1])
        row(name, [*(f"{x:.1f} s" for x in times), ratios])


if __name__ == "__main__":
    main()
