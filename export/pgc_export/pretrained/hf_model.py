"""transformers' models for pictures and sound, by name or from a folder."""

import json
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils import parametrize

from pgc_core import InputError
from pgc_export.pretrained import Pretrained, loading, no_classifier
from pgc_export.pretrained.hf_processors import described_processor, hf_preprocessor, open_processor
from pgc_models.zero_shot import clap_inputs, prepare_clap, quieten
from pgc_runtime.data.labels import Label

# The part that is the encoder, of models that hold more.
TOWERS = {
    "clap": "audio_model",
    "clip": "vision_model",
    "siglip": "vision_model",
    "whisper": "encoder",
}
UNUSED_WEIGHTS = ("masked_spec_embed", "num_batches_tracked")  # but in training


class HfModel(Pretrained):
    """`seconds` shortens a model's window of sound, by cropping its table of positions."""

    def __init__(
        self, whole: Any, processor: Any, seconds: float | None, is_encoder: bool, pools: bool
    ) -> None:
        super().__init__()
        self.kind = whole.config.model_type
        self.description = {
            "library": "transformers",
            "config": json.loads(whole.config.to_json_string(use_diff=False)),
            "processor": json.loads(processor.to_json_string()),
            "seconds": seconds,
            "pools": pools,
        }
        self.model = getattr(whole, TOWERS.get(self.kind, ""), whole) if is_encoder else whole
        if not pools:
            self.model.pooler = None
        if self.kind == "whisper" and not seconds:
            seconds = 2 * whole.config.max_source_positions * processor.hop_length
            seconds /= processor.sampling_rate
        self.preprocessor = hf_preprocessor(processor, seconds)
        if self.kind in FITTINGS:
            FITTINGS[self.kind](whole, self.preprocessor.recipe.shape[0])
        for module in [x for x in whole.modules() if parametrize.is_parametrized(x, "weight")]:
            parametrize.remove_parametrizations(module, "weight")  # so that it is a constant
        self.labels = [Label(str(x)) for _, x in sorted((whole.config.id2label or {}).items())]
        lists = {name: x for name, x in self.model.named_modules() if isinstance(x, nn.ModuleList)}
        name = max(lists, key=lambda x: sum(map(torch.numel, lists[x].parameters())), default="")
        self.blocks = [f"{name}.{index}" for index in range(len(lists.get(name, [])))]
        self.eval()

    @classmethod
    def open(cls, checkpoint: str, classifier: bool, seconds: float | None = None) -> "HfModel":
        quieten()
        with loading(checkpoint, "hf"):
            config = transformers.AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
            auto = _classifier_loader(checkpoint, config) if classifier else transformers.AutoModel
            whole, report = auto.from_pretrained(
                checkpoint, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            # transformers fills what is missing with random numbers.
            missing = {x for x in report["missing_keys"] if not x.endswith(UNUSED_WEIGHTS)}
            if classifier and any("classifier" in key for key in missing):
                raise no_classifier(checkpoint)
            pooler = {key for key in missing if key.startswith("pooler.")}
            if lacking := {key for key in missing - pooler if not key.startswith("decoder.")}:
                raise ValueError(f"it lacks {min(lacking)}")
            tower = getattr(whole, TOWERS.get(config.model_type, ""), whole)
            if tower.main_input_name == "input_ids":
                raise InputError(f"{checkpoint} is for text; give a model for pictures or sound")
            processor = open_processor(checkpoint, tower.main_input_name == "pixel_values")
            return cls(whole, processor, seconds, not classifier, not pooler)

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> "HfModel":
        quieten()
        config = transformers.AutoConfig.for_model(**description["config"])
        whole = transformers.AutoModel.from_config(config, dtype=torch.float32)
        processor = described_processor(description["processor"])
        return cls(whole, processor, description["seconds"], True, description["pools"])

    def logits(self, inputs: Tensor) -> Tensor:
        return self._output(inputs).logits

    def pooled(self, inputs: Tensor) -> Tensor:
        output = self._output(inputs)
        if (summary := getattr(output, "pooler_output", None)) is not None:
            return summary.flatten(1)
        tokens = output.last_hidden_state
        if hasattr(getattr(self.model, "embeddings", None), "cls_token"):
            return tokens[:, 0]
        return tokens.mean(dim=(2, 3) if tokens.ndim == 4 else 1)

    def _output(self, inputs: Tensor) -> Any:
        if self.kind == "clap":
            return self.model(**clap_inputs(inputs, self.model.config))
        return self.model(inputs.mT if self.kind == "whisper" else inputs)


def _classifier_loader(checkpoint: str, config: Any) -> Any:
    stored = [name for name in config.architectures or [] if "Classification" in name]
    if config.architectures and not stored:
        raise no_classifier(checkpoint)
    # transformers trains one output as a regression, unless it is told otherwise.
    if (config.problem_type or "regression" * (config.num_labels < 2)) == "regression":
        raise no_classifier(checkpoint, "gives quantities, and not classes")
    if type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return transformers.AutoModelForImageClassification
    if type(config) in transformers.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING:
        return transformers.AutoModelForAudioClassification
    raise InputError(
        f"{checkpoint} is a {config.model_type} model; give a classifier of pictures or sound"
    )


def _fit_whisper(whole: Any, rows: int) -> None:
    table, tokens = whole.encoder.embed_positions.weight, rows // 2
    _check_length(tokens, len(table))
    whole.encoder.embed_positions = nn.Embedding.from_pretrained(table[:tokens].clone())
    whole.encoder.config.max_source_positions = tokens


def _fit_ast(whole: Any, rows: int) -> None:
    embeddings, config = whole.base_model.embeddings, whole.config
    (bands, columns), table = embeddings.get_shape(config), embeddings.position_embeddings.data
    kept = (rows - config.patch_size) // config.time_stride + 1
    _check_length(kept, columns)
    grid = table[:, 2:].unflatten(1, (bands, columns))[:, :, :kept].flatten(1, 2)
    embeddings.position_embeddings = nn.Parameter(torch.cat([table[:, :2], grid], dim=1))


def _check_length(tokens: int, most: int) -> None:
    if not 1 <= tokens <= most:
        raise InputError("the model cannot hear a window of that length; change --audio-seconds")


# What a model needs in order to take windows of this many rows, and to be exported.
FITTINGS = {
    "audio-spectrogram-transformer": _fit_ast,
    "clap": lambda whole, _rows: prepare_clap(whole),
    "whisper": _fit_whisper,
}
