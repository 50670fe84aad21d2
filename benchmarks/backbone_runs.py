"""One contender of backbones.py, in a process of its own: NAME MODEL FRAMES THREADS.

It prints the median milliseconds from a raw frame to a label. Optimum may be in another Python,
so only NumPy and Pillow are imported for all.
"""

import sys
import time

import numpy as np
from PIL import Image

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def ours(bundle: str, threads: int):
    from pgc_runtime import Classifier

    classifier = Classifier(bundle, threads=threads)
    return lambda picture, sound: classifier.step(picture, sound, 16_000).label


def timm_recipe(name: str, threads: int):
    import timm
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda picture, _: model(transform(Image.fromarray(picture))[None]).argmax()


def _options(threads: int):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return options


def optimum_pictures(folder: str, threads: int):
    from optimum.onnxruntime import ORTModelForImageClassification as Model
    from transformers import AutoImageProcessor

    model = Model.from_pretrained(folder, session_options=_options(threads))
    processor = AutoImageProcessor.from_pretrained(folder, use_fast=True)
    return lambda x, _: model(**processor(x, return_tensors="pt")).logits.argmax()


def optimum_sound(folder: str, threads: int):
    from optimum.onnxruntime import ORTModelForAudioClassification as Model
    from transformers import AutoFeatureExtractor

    model = Model.from_pretrained(folder, session_options=_options(threads))
    extractor = AutoFeatureExtractor.from_pretrained(folder)
    settings = {"sampling_rate": 16_000, "return_tensors": "pt"}
    return lambda _, sound: model(**extractor(sound, **settings)).logits.argmax()


def plain_onnx(path: str, threads: int):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, _options(threads))

    def classify(picture, _):
        crop = Image.fromarray(picture).resize((455, 256), Image.BILINEAR).crop((116, 16, 340, 240))
        pixels = ((np.float32(crop) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
        return session.run(None, {session.get_inputs()[0].name: pixels})[0].argmax()

    return classify


def main(name: str, model: str, frames: str, threads: str) -> None:
    classify, rng, spent = globals()[name](model, int(threads)), np.random.default_rng(0), []
    for _ in range(int(frames)):
        picture = rng.integers(256, size=(9, 16, 3), dtype=np.uint8).repeat(80, 1).repeat(80, 0)
        sound = rng.uniform(-0.3, 0.3, 80_000).astype(np.float32)
        start = time.perf_counter()
        classify(picture, sound)
        spent.append(time.perf_counter() - start)
    print(1e3 * np.median(spent))


if __name__ == "__main__":
    main(*sys.argv[1:])
