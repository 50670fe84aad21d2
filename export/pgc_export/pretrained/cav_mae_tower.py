"""One sensor's half of a CAV-MAE, as an encoder."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from torch import Tensor

from pgc_export.backbones import Preprocessor
from pgc_export.backbones.cav_mae import preprocessing
from pgc_export.pretrained import Pretrained
from pgc_models import preprocess
from pgc_models.cav_mae import CavMae, CavMaeSize
from pgc_runtime.sensors.inputs import SOUND


class CavMaeTower(Pretrained):
    def __init__(self, model: CavMae, sensor: str) -> None:
        super().__init__()
        self.model, self.labels, self.hears, size = model, [], sensor == SOUND, model.size
        filterbank, pixels = preprocessing(size)
        if self.hears:
            recipe = Preprocessor(filterbank, partial(preprocess.filterbank, rows=size.audio_rows))
            self.blocks = [f"blocks_a.{index}" for index in range(size.audio_blocks)]
        else:
            recipe = Preprocessor(pixels, partial(preprocess.pixels, size=size.image_size))
            self.blocks = [f"blocks_v.{index}" for index in range(size.video_blocks)]
        self.preprocessor = recipe
        self.description = {
            "library": "cav-mae",
            "size": asdict(size),
            "separate_norms": model.separate_norms,
            "sensor": sensor,
        }

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> "CavMaeTower":
        model = CavMae(CavMaeSize(**description["size"]), description["separate_norms"])
        return cls(model, description["sensor"])

    def logits(self, inputs: Tensor) -> Tensor:
        return self.model.head(self.pooled(inputs))

    def pooled(self, inputs: Tensor) -> Tensor:
        return (self.model.audio_tower if self.hears else self.model.video_tower)(inputs)[1]
