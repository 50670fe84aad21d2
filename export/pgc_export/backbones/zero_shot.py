"""CLIP and SigLIP: an image tower, with a head embedded from the labels at export."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pgc_core import InputError
from pgc_export.backbones import Backbone, fingerprint
from pgc_export.prompts import prompts_by_label
from pgc_export.reuse import remembered
from pgc_models.checkpoint import CheckpointError
from pgc_models.zero_shot import ZeroShot
from pgc_runtime.bundle.labels import read_labels
from pgc_runtime.bundle.manifest import PIXELS, Graph, Network
from pgc_runtime.progress import progress
from pgc_runtime.sensors.picture import Pixels

GRAPHS = [Graph("image_tower", [PIXELS], ["fused"])]


def _load(
    model_type: str,
    default_checkpoint: str,
    padding: str,
    checkpoint: str | None,
    labels: Path | None,
    templates: Path | None = None,
    descriptions: Path | None = None,
) -> Backbone:
    if labels is None:
        raise InputError(f"{model_type} has no classes of its own; give --labels, one name a line")
    classes = read_labels(labels)
    prompts = prompts_by_label([label.name for label in classes], templates, descriptions)
    try:
        model = ZeroShot(checkpoint or default_checkpoint, model_type, padding)
    except CheckpointError as error:
        raise InputError(str(error)) from error
    pixels = pixels_of(model.processor)
    tensors_id = fingerprint(model.state_dict())
    towers_id = fingerprint({}, tensors_id, model.model.config.to_json_string(), pixels)
    rows = [
        remembered((towers_id, sentences), partial(model.class_weight, sentences))
        for sentences in progress(prompts, "Embedding labels")
    ]
    return Backbone(
        name=model_type,
        model=model,
        network=Network(GRAPHS, ["fused"], pixels, None),
        preprocess={PIXELS: model.pixels},
        weight=np.stack(rows),
        bias=np.full(len(rows), model.class_bias, np.float32),
        labels=classes,
        weights_id=fingerprint({}, tensors_id, prompts),
        graphs_id=towers_id,
    )


load_clip = partial(_load, "clip", "openai/clip-vit-base-patch16", "longest")
load_siglip = partial(_load, "siglip", "google/siglip-base-patch16-224", "max_length")


def pixels_of(processor: Any) -> Pixels:
    """Restate the model's image processor. The parity gate runs the original."""
    shorter_side = processor.size.get("shortest_edge")
    square = processor.crop_size if shorter_side else processor.size
    cropped = bool(getattr(processor, "do_center_crop", False))
    if not square or square["height"] != square["width"] or (shorter_side and not cropped):
        raise InputError("the model's preprocessing does not end in a square; choose another model")
    mean, deviation = (0.0,) * 3, (1.0,) * 3
    if processor.do_normalize:
        mean, deviation = (
            tuple(np.broadcast_to(x, 3).tolist())
            for x in (processor.image_mean, processor.image_std)
        )
    resample = Image.Resampling(processor.resample).name.lower()
    return Pixels(square["height"], mean, deviation, shorter_side, resample, round_offset_down=True)
