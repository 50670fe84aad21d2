"""Write streams from pretrained models that are not among the scorer's.

DATA holds the recordings (raw/ and cameras/); OUTPUT gets streams/ and cameras/ in the same form.
"""

from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoProcessor, WhisperFeatureExtractor, WhisperModel

from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.media import read_moments
from pgc_runtime.sensors.sound import Resampler

FRAMES, TRAINING = 1600, 600
RNG = np.random.default_rng(0)
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def batched(encode, inputs, size=50):
    parts = (np.stack(inputs[start : start + size]) for start in range(0, len(inputs), size))
    return np.concatenate([encode(part).numpy() for part in parts])


def fitted_head(rows, labels):
    scaler = StandardScaler().fit(rows)
    model = LogisticRegression(C=0.05, max_iter=500).fit(scaler.transform(rows), labels)
    weight = model.coef_ / scaler.scale_
    return weight.astype("f4"), (model.intercept_ - weight @ scaler.mean_).astype("f4")


def spoken_digits(data, labels, name, damage):
    """A Whisper model's encoder on one second of sound; returns features by condition."""
    fsdd = dict(np.load(data / "raw/fsdd.npz"))
    pools = [list(RNG.permutation(np.flatnonzero(fsdd["digit"] == x))) for x in range(10)]
    sounds = []
    for clip in (pools[label].pop() for label in labels):
        samples = fsdd["samples"][fsdd["offsets"][clip] : fsdd["offsets"][clip + 1]] / 2**15
        sound = Resampler(8000)(samples.astype("f4"), last=True)[:16_000]
        sounds.append(np.pad(sound, (0, 16_000 - len(sound))))
    extractor = WhisperFeatureExtractor(chunk_length=1)
    encoder = WhisperModel.from_pretrained(name).encoder
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[:50]
    )
    encoder.config.max_source_positions = 50

    def encode(part):
        mel = extractor(part, sampling_rate=16_000, return_tensors="pt").input_features
        return encoder(mel).last_hidden_state.mean(dim=1)

    damaged = [Corruption(None, damage, 4).of_sound(sound, RNG) for sound in sounds]
    return {"clean": batched(encode, sounds), "damaged": batched(encode, damaged)}


def written_digits(data, labels, name, damage):
    """A convolutional model's fourth stage, at 56 pixels; returns features by condition."""
    mnist = dict(np.load(data / "raw/mnist.npz"))
    pools = [list(RNG.permutation(np.flatnonzero(mnist["digit"] == x))) for x in range(10)]
    pictures = [np.kron(mnist["images"][pools[x].pop()], np.ones((2, 2), "u1")) for x in labels]
    pictures = [np.repeat(picture[..., None], 3, axis=2) for picture in pictures]
    model = AutoModel.from_pretrained(name)

    def encode(part):
        pixels = torch.tensor((part / 255 - MEAN) / DEVIATION).float().permute(0, 3, 1, 2)
        return model(pixels, output_hidden_states=True).hidden_states[3].mean(dim=(2, 3))

    damaged = [Corruption(damage, None, 3).of_picture(picture, RNG) for picture in pictures]
    return {"clean": batched(encode, pictures), "damaged": batched(encode, damaged)}


def write_streams(data, folder, sound_model, picture_model):
    """Each model gets a head fitted to clean frames. `both` pairs the two, side by side."""
    labels = RNG.permutation(TRAINING + FRAMES) % 10
    models = {
        "spoken": spoken_digits(data, labels, *sound_model),
        "written": written_digits(data, labels, *picture_model),
    }
    heads = {}
    for name, conditions in models.items():
        heads[name] = weight, bias = fitted_head(conditions["clean"][:TRAINING], labels[:TRAINING])
        for condition, rows in conditions.items():
            stream = {"fused": rows[TRAINING:], "labels": labels[TRAINING:]}
            np.savez(folder / f"{name}-{condition}", **stream, weight=weight, bias=bias)
    heard, seen = models.values()
    weights, biases = zip(*heads.values(), strict=True)
    for name, sound, picture in (
        ("sound", heard["damaged"], seen["clean"]),
        ("picture", heard["clean"], seen["damaged"]),
        ("deaf", RNG.permutation(heard["damaged"]), seen["clean"]),  # one sensor ruined
    ):
        views = {
            "fused": (sound, picture),
            "audio": (sound, 0 * picture),
            "video": (0 * sound, picture),
        }
        stream = {view: np.hstack(parts)[TRAINING:] for view, parts in views.items()}
        head = {"weight": np.hstack(weights), "bias": sum(biases)}
        np.savez(folder / f"both-{name}", **stream, **head, labels=labels[TRAINING:])


def write_cameras(data, folder):
    """SigLIP 2 on every third frame that is labelled, under our own kinds of damage."""
    name = "google/siglip2-base-patch16-224"
    model, processor = AutoModel.from_pretrained(name), AutoProcessor.from_pretrained(name)

    def unit(output):
        return torch.nn.functional.normalize(output.pooler_output)

    def encode(part):
        return unit(model.vision_model(**processor(images=list(part), return_tensors="pt")))

    for path in sorted((data / "cameras").glob("*.npz")):
        camera = dict(np.load(path))
        hop = 3 * float(camera["times"][1])
        moments = list(read_moments(path.with_suffix(".mp4"), None, hop))[:110]
        rows = [np.abs(camera["times"] - moment.time).argmin() for moment in moments]
        prompts = [f"this is a photo of {label}." for label in camera["names"]]
        text = processor(text=prompts, padding="max_length", max_length=64, return_tensors="pt")
        embeddings = unit(model.text_model(**text)) * model.logit_scale.exp()
        stream = {"embeddings": embeddings.numpy(), "labels": camera["labels"][rows]}
        pictures = [np.asarray(Image.fromarray(x.image).resize((224, 224))) for x in moments]
        stream["clean"] = batched(encode, pictures)
        # The scorer knows a camera's conditions by these names.
        for condition, damage in (("fog", "rain"), ("night", "noise"), ("dark", "dark")):
            damaged = [Corruption(damage, None, 4).of_picture(x, RNG) for x in pictures]
            stream[condition] = batched(encode, damaged)
        np.savez(folder / path.stem, **stream, names=camera["names"], lists=camera["lists"])


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--sound", nargs=2, default=("openai/whisper-base", "hiss"), help="Model and damage.")
@click.option("--picture", nargs=2, default=("timm/mobilenetv3_large_100.ra_in1k", "fog"))
@click.option("--cameras/--no-cameras", default=True)
def main(data, output, sound, picture, cameras) -> None:
    torch.set_grad_enabled(False)
    for name in ("streams", "cameras"):
        (output / name).mkdir(parents=True, exist_ok=True)
    write_streams(data, output / "streams", sound, picture)
    if cameras:
        write_cameras(data, output / "cameras")


if __name__ == "__main__":
    main()
