"""The encoders that --from names, each set up for the recordings."""

from collections.abc import Sequence
from pathlib import Path

from pgc_core import InputError
from pgc_export.backbones.trained import Tower, read_trained
from pgc_export.pretrained.cav_mae_tower import CavMaeTower
from pgc_export.pretrained.encoder import Encoder, open_encoder
from pgc_export.registry import recognise
from pgc_export.training.cav_mae import is_cav_mae, starting_model
from pgc_export.training.recordings import NOUNS, Recording, fitting_window, sensors_of
from pgc_export.training.settings import Settings
from pgc_runtime.progress import spinner
from pgc_runtime.sensors.sound import Sound

SAME_WINDOW = 0.1  # seconds


def open_towers(data: Path, recordings: Sequence[Recording], settings: Settings) -> list[Tower]:
    """Return at most one for each sensor."""
    towers: dict[str, Tower] = {}
    kinds = ["cav-mae" if is_cav_mae(x) else recognise(x) for x in settings.starts]
    sensors = sensors_of(recordings)
    if "cav-mae" not in kinds:
        settings.refuse("a CAV-MAE", "size", "image_size", "view_norms")
    for start, kind in zip(settings.starts, kinds, strict=True):
        with spinner(f"Loading {start}"):
            encoders = _encoders(start, kind, recordings, settings)
        if not (usable := [x for x in encoders if x.recipe.sensor in sensors]):
            raise InputError(
                f"{start} takes {NOUNS[encoders[0].recipe.sensor]}, and {data} has none; "
                f"give --from a model for {NOUNS[min(sensors)]}"
            )
        for encoder in usable:
            if (sensor := encoder.recipe.sensor) in towers:
                raise InputError(
                    f"two models take {NOUNS[sensor]}; give --from one for pictures, one for "
                    "sound, or one of each"
                )
            _set_layer(encoder, start, settings.layer)
            towers[sensor] = Tower(encoder)
    if seconds := settings.audio_seconds:
        windows = [window_of(tower.encoder) for tower in towers.values()]
        if all(not x or abs(x - seconds) > SAME_WINDOW + 0.02 for x in windows):
            settings.refuse("a model that hears, and whose window can change", "audio_seconds")
    return list(towers.values())


def window_of(encoder: Encoder) -> float:
    """In seconds, and 0 if it does not hear."""
    recipe = encoder.recipe
    return recipe.samples / recipe.sample_rate if isinstance(recipe, Sound) else 0.0


def _encoders(
    start: str, kind: str | None, recordings: Sequence[Recording], settings: Settings
) -> list[Encoder]:
    sensors = sorted(sensors_of(recordings))
    if kind == "trained":
        return [tower.encoder for tower in read_trained(Path(start))[0]]
    if kind == "cav-mae":
        return [Encoder(CavMaeTower(starting_model(start, settings, [""])[0], x)) for x in sensors]
    if kind == "onnx":
        raise InputError(f"{start} is an ONNX file; give --from a model's name, or its folder")
    encoder = open_encoder(start, settings.audio_seconds)
    if window_of(encoder) and not settings.audio_seconds and encoder.recipe.sensor in sensors:
        seconds = fitting_window(recordings)
        if seconds < window_of(encoder) - SAME_WINDOW:
            encoder = open_encoder(start, seconds)
    return [encoder]


def _set_layer(encoder: Encoder, start: str, layer: int | None) -> None:
    if layer is None:
        return
    if layer > (top := encoder.layer or encoder.depth):
        raise InputError(f"--layer is {layer}, and {start} has {top}; give a lower one")
    encoder.layer = layer
