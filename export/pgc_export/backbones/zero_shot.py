"""CLIP, SigLIP and CLAP: one tower, with a head embedded from the labels at export."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pgc_core import InputError
from pgc_core.head import Head
from pgc_export.backbones import Backbone, fingerprint, one_view
from pgc_export.pretrained import loading
from pgc_export.pretrained.hf_processors import hf_preprocessor, open_processor
from pgc_export.prompts import SOUND_TEMPLATES, TEMPLATES, in_lower_case, prompts_by_label
from pgc_export.reuse import remembered
from pgc_export.torch_graphs import TorchGraphs
from pgc_models.zero_shot import Clap, Clip, Siglip, ZeroShot
from pgc_runtime.data.labels import read_labels
from pgc_runtime.progress import progress


def _load(
    kind: type[ZeroShot],
    default_checkpoint: str,
    built_in: Sequence[str],
    checkpoint: str | None,
    labels: Path | None,
    templates: Path | None = None,
    descriptions: Path | None = None,
) -> Backbone:
    name, checkpoint = kind.model_type, checkpoint or default_checkpoint
    if labels is None:
        raise InputError(f"{name} has no classes of its own; give --labels, one name a line")
    classes = read_labels(labels)
    fill = partial(prompts_by_label, [x.name for x in classes], templates, descriptions, built_in)
    # The id goes by the literal prompts, which earlier releases embedded, so their states fit.
    prompts, literal = fill(), fill(literally=True)
    with loading(checkpoint, name):
        model = kind(checkpoint)
        preprocessor = hf_preprocessor(open_processor(checkpoint, kind.sees))
    if kind.knows_only_lower_case:
        prompts, literal = (in_lower_case(x, model.tokenizer) for x in (prompts, literal))
    tensors_id = fingerprint(model.state_dict())
    config = model.model.config.to_json_string()
    towers_id = fingerprint({}, tensors_id, config, preprocessor.recipe)
    rows = [
        remembered((towers_id, sentences), partial(model.class_weight, sentences))
        for sentences in progress(prompts, "Embedding labels")
    ]
    head = Head(np.stack(rows), np.full(len(rows), model.class_bias, np.float32))
    weights_id = fingerprint({}, tensors_id, literal)
    return one_view(name, TorchGraphs(model), preprocessor, head, classes, weights_id, towers_id)


load_clip = partial(_load, Clip, "openai/clip-vit-base-patch16", TEMPLATES)
load_siglip = partial(_load, Siglip, "google/siglip-base-patch16-224", TEMPLATES)
load_clap = partial(_load, Clap, "laion/clap-htsat-unfused", SOUND_TEMPLATES)
