"""CLIP-style models from transformers, as one tower and a head made from prompts."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import transformers
from huggingface_hub.utils.tqdm import enable_progress_bars
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

PROMPTS_AT_ONCE = 32
FUSED_VIEWS = 4  # of one sound, which CLAP's fused models take


def quieten() -> None:
    transformers.logging.set_verbosity_error()  # what matters is raised
    transformers.logging.disable_progress_bar()
    enable_progress_bars()  # for downloads, which that also silenced


class ZeroShot(nn.Module):
    """Loads a Hugging Face model by name or from a folder. No code that comes with it is run."""

    model_type: ClassVar[str]
    padding: ClassVar[str] = "longest"  # as the model's prompts were padded in training
    sees: ClassVar[bool] = True
    knows_only_lower_case: ClassVar[bool] = False

    def __init__(self, checkpoint: str) -> None:
        super().__init__()
        quieten()
        found = transformers.AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
        if found.model_type != self.model_type:
            raise ValueError(f"it is a {found.model_type} model")
        self.model, report = transformers.AutoModel.from_pretrained(
            checkpoint, dtype=torch.float32, output_loading_info=True
        )
        if report["missing_keys"]:  # which transformers fills with random numbers
            raise ValueError(f"it lacks {min(report['missing_keys'])}")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint, trust_remote_code=False
        )
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):  # made up, likewise
            raise ValueError("it lacks its tokenizer's files")
        self.eval()

    def image_tower(self, pixels: Tensor) -> Tensor:
        """Map (n, 3, height, width) to (n, width) features of unit length."""
        return normalize(self.model.get_image_features(pixel_values=pixels).pooler_output)

    @torch.no_grad()
    def class_weight(self, prompts: Sequence[str]) -> NDArray[np.float32]:
        """Return the (width,) row of the head for a class with these prompts."""
        embeddings = []
        for start in range(0, len(prompts), PROMPTS_AT_ONCE):
            tokens = self.tokenizer(
                list(prompts[start : start + PROMPTS_AT_ONCE]),
                padding=self.padding,
                truncation=True,
                max_length=self._most_tokens,
                return_tensors="pt",
            )
            embeddings.append(self._embedded(tokens))
        mean = normalize(torch.cat(embeddings)).mean(dim=0)
        return (self._log_scale.exp().squeeze() * normalize(mean, dim=0)).numpy()

    @property
    def class_bias(self) -> float:
        """SigLIP's one bias for every class. It leaves the softmax as it is."""
        return float(getattr(self.model, "logit_bias", torch.zeros(1)).detach())

    @property
    def _log_scale(self) -> Tensor:
        return self.model.logit_scale

    @property
    def _most_tokens(self) -> int:
        return self.model.config.text_config.max_position_embeddings

    def _embedded(self, tokens: Any) -> Tensor:
        """No mask: SigLIP was trained to attend to its padding, and CLIP never looks ahead."""
        return self.model.get_text_features(tokens["input_ids"]).pooler_output


class Clip(ZeroShot):
    model_type = "clip"


class Siglip(ZeroShot):
    model_type, padding, knows_only_lower_case = "siglip", "max_length", True


class Clap(ZeroShot):
    model_type, sees = "clap", False

    def __init__(self, checkpoint: str) -> None:
        super().__init__(checkpoint)
        prepare_clap(self.model)

    def audio_tower(self, spectrogram: Tensor) -> Tensor:
        """Map (n, rows, bands) to (n, width) features of unit length."""
        inputs = clap_inputs(spectrogram, self.model.config.audio_config)
        return self.model.get_audio_features(**inputs).pooler_output

    @property
    def _log_scale(self) -> Tensor:
        return self.model.logit_scale_a

    @property
    def _most_tokens(self) -> int:
        return super()._most_tokens - 2  # RoBERTa's positions start after its padding token

    def _embedded(self, tokens: Any) -> Tensor:
        mask = tokens["attention_mask"]
        return self.model.get_text_features(tokens["input_ids"], mask).pooler_output


def clap_inputs(spectrogram: Tensor, config: Any) -> dict[str, Tensor]:
    """Give (n, rows, bands) as CLAP's extractor gives one sound: it always calls that longer."""
    views = spectrogram[:, None].expand(-1, FUSED_VIEWS if config.enable_fusion else 1, -1, -1)
    return {"input_features": views, "is_longer": torch.ones_like(views[:, :1, 0, 0]).bool()}


def prepare_clap(model: Any) -> None:
    """Choose every sound for fusion by its place, as a graph cannot search a tensor for them."""
    model.audio_model.audio_encoder.patch_embed.register_forward_pre_hook(
        lambda _, inputs: (inputs[0], torch.arange(inputs[0].shape[0], device=inputs[0].device))
    )
