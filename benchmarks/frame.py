"""A full-size CAV-MAE frame against plain ONNX exports of the same random weights."""

import click
import numpy as np
import onnxruntime

import material
from pgc_runtime import Classifier
from pgc_runtime.sensors.channels import to_mono
from timing import median_milliseconds, processor


def measure(threads: int, rounds: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(3, 1080, 1920, 3), dtype=np.uint8)
    sounds = rng.uniform(-0.3, 0.3, (2, 480_000, 2)).astype(np.float32)
    feed = {
        "fbank": rng.standard_normal((1, 1024, 128), np.float32),
        "pixels": rng.standard_normal((1, 3, 224, 224), np.float32),
    }

    def rivals_at(precision: str) -> dict:
        plain = material.plain_session(precision, threads)
        ours = Classifier(material.bundle("full", precision), threads=threads)
        pixels, filterbank = ours.network.picture, ours.network.sound
        # No call repeats the picture before it, and only "new picture" repeats the sound.
        return {
            f"{precision} plain": lambda _: plain.run(None, feed),
            f"{precision} cold": lambda i: ours.predict(frames[i % 2], sounds[i % 2], 48_000),
            f"{precision} new picture": lambda i: ours.predict(frames[2], sounds[i % 2], 48_000),
            f"{precision} preprocessing": lambda i: (
                pixels(pixels.crop(frames[i % 2], exact=precision == "fp32")),
                filterbank(filterbank.window(to_mono(sounds[i % 2].T), 48_000)),
            ),
        }

    other = Classifier(material.bundle("full", "int8", "openvino"), threads=threads)
    on_openvino = {"openvino": lambda i: other.predict(frames[i % 2], sounds[i % 2], 48_000)}
    return median_milliseconds(rivals_at("fp32") | rivals_at("int8") | on_openvino, rounds)


@click.command(help=__doc__)
@click.option("--threads", default=1)
@click.option("--rounds", default=15)
def main(threads: int, rounds: int) -> None:
    times = measure(threads, rounds)
    print(f"{processor()}, {threads} thread(s), onnxruntime {onnxruntime.__version__}")
    for precision in ("fp32", "int8"):
        plain, cold, warm, preprocessing = (
            times[f"{precision} {name}"]
            for name in ("plain", "cold", "new picture", "preprocessing")
        )
        rows = [
            ("plain export, forward pass alone", plain, ""),
            ("predict, cold", cold, f"{plain / cold:.2f} times as fast as plain"),
            ("predict, new picture", warm, f"{cold / warm:.2f} times as fast as cold"),
            ("preprocessing", preprocessing, f"{preprocessing / cold:.1%} of cold"),
        ]
        for name, milliseconds, ratio in rows:
            print(f"{precision} {name:33}{milliseconds:7.1f} ms  {ratio}")
    spent, ratio = times["openvino"], times["int8 plain"] / times["openvino"]
    print(f"int8 {'on OpenVINO, cold':33}{spent:7.1f} ms  {ratio:.2f} times as fast as plain")


if __name__ == "__main__":
    main()
