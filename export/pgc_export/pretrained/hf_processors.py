"""transformers' image processors and feature extractors, restated as the runtime's recipes."""

import json
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image

from pgc_core import InputError
from pgc_export.backbones import WAVEFORM_SECONDS, Preprocessor
from pgc_export.registry import PROCESSOR_FILE
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import Filterbank
from pgc_runtime.sensors.spectrogram import Spectrogram
from pgc_runtime.sensors.waveform import Padding, Waveform

CONVNEXT_SQUEEZES_FROM = 384
CLAP_PADDINGS: dict[str, Padding] = {"repeat": "repeat", "repeatpad": "whole repeats"}


def open_processor(checkpoint: str, sees: bool) -> Any:
    auto = transformers.AutoImageProcessor if sees else transformers.AutoFeatureExtractor
    options: dict[str, Any] = {"backend": "pil"} if sees else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that Kaldi's lowest bands are empty, as they always are
        try:
            return auto.from_pretrained(checkpoint, trust_remote_code=False, **options)
        except OSError as error:
            if PROCESSOR_FILE not in str(error) or Path(checkpoint, PROCESSOR_FILE).exists():
                raise
            raise InputError(
                f"{checkpoint} has no {PROCESSOR_FILE}, which says how its input is prepared; "
                "copy that of the model that it was trained from"
            ) from error


def described_processor(settings: Mapping[str, Any]) -> Any:
    """Take the contents of a preprocessor_config.json."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PROCESSOR_FILE).write_text(json.dumps(settings))
        return open_processor(folder, sees="sampling_rate" not in settings)


def hf_preprocessor(processor: Any, seconds: float | None = None) -> Preprocessor:
    """`seconds` of sound replace the extractor's own window, except CLAP's."""
    kind = type(processor).__name__
    if not hasattr(processor, "sampling_rate"):
        return _picture(processor)
    if kind not in EXTRACTORS:
        raise InputError(
            f"the model's {kind} is not one that we know; use a model with the front end of "
            "AST, wav2vec2, Whisper or CLAP"
        )
    return EXTRACTORS[kind](processor, seconds)


def _picture(processor: Any) -> Preprocessor:
    def reference(picture: Any) -> Any:
        return processor(Image.fromarray(picture), return_tensors="np")["pixel_values"][0]

    # The gate's probes have one shape, and below fp32 it would pass a small difference.
    rng = np.random.default_rng(0)
    pictures = [rng.integers(256, size=(*x, 3), dtype=np.uint8) for x in ((97, 150), (333, 260))]
    try:
        recipe = _pixels(processor)
        for picture in pictures:
            np.testing.assert_allclose(recipe(recipe.crop(picture)), reference(picture), 1e-4, 1e-4)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(
            f"the model's {type(processor).__name__} does more than resize, crop the centre to a "
            "fixed size and normalise; choose another model"
        ) from error
    return Preprocessor(recipe, reference)


def _pixels(processor: Any) -> Pixels:
    def setting(name: str) -> Any:
        return getattr(processor, name, None)

    def sides(size: Any) -> tuple[int, int]:
        height, width = (int(size.get(x) or size.get("shortest_edge")) for x in ("height", "width"))
        return height, width

    resized, keeps_shape = sides(processor.size), bool(processor.size.get("shortest_edge"))
    size = sides(processor.crop_size) if setting("do_center_crop") else resized
    kind, share = type(processor).__name__, setting("crop_pct")
    if kind.startswith("Levit") and keeps_shape:
        resized = (int(256 / 224 * resized[0]),) * 2
    elif kind.startswith("ConvNext") and resized[0] >= CONVNEXT_SQUEEZES_FROM:
        keeps_shape = False
    elif share:
        resized = int(resized[0] / share), int(resized[1] / share)
        keeps_shape = resized[0] == resized[1]
    mean, deviation = np.zeros(3), np.ones(3)
    if setting("do_normalize"):
        mean, deviation = mean + processor.image_mean, deviation * processor.image_std
    if setting("include_top"):  # EfficientNet divides twice
        deviation = deviation * processor.image_std
    scale = round(255 * (processor.rescale_factor if setting("do_rescale") else 1), 9)
    mean = mean + bool(setting("do_rescale") and setting("rescale_offset"))
    return Pixels(
        size,
        resized,
        keeps_shape,
        tuple((mean / scale).tolist()),
        tuple((deviation / scale).tolist()),
        Image.Resampling(processor.resample).name.lower(),
        round_offset_down=True,
        bgr=bool(setting("do_flip_channel_order")),
    )


def _extracted(extractor: Any, window: Any, **options: Any) -> Any:
    found = extractor(window, sampling_rate=extractor.sampling_rate, return_tensors="np", **options)
    return found[extractor.model_input_names[0]][0]


def _ast(extractor: Any, seconds: float | None) -> Preprocessor:
    if seconds:
        extractor.max_length = round(100 * seconds)
    if extractor.sampling_rate != Filterbank.sample_rate:
        raise InputError("the model's filterbank is not for 16 kHz; choose another model")
    mean, deviation = (extractor.mean, 2 * extractor.std) if extractor.do_normalize else (0.0, 1.0)
    recipe = Filterbank(extractor.max_length, mean, deviation, extractor.num_mel_bins)
    return Preprocessor(recipe, lambda window: _extracted(extractor, window))


def _wav2vec2(extractor: Any, seconds: float | None) -> Preprocessor:
    rate = extractor.sampling_rate
    recipe = Waveform(rate, round(rate * (seconds or WAVEFORM_SECONDS)), extractor.do_normalize)
    return Preprocessor(recipe, lambda window: _extracted(extractor, window))


def _whisper(extractor: Any, seconds: float | None) -> Preprocessor:
    rate, step = extractor.sampling_rate, extractor.hop_length
    rows = 2 * round((seconds or extractor.chunk_length) * rate / step / 2)  # a token has two
    extractor.dither = 0.0  # which is for training
    recipe = Spectrogram(
        rate,
        rows * step,
        "zeros",
        extractor.n_fft,
        step,
        rows,
        extractor.feature_size,
        (0, 8000),
        "slaney",
        dynamic_range=80,
        mean=-40,
        deviation=40,
    )
    return Preprocessor(recipe, lambda x: _extracted(extractor, x, max_length=recipe.samples).T)


def _clap(extractor: Any, _seconds: float | None) -> Preprocessor:
    samples, step = extractor.nb_max_samples, extractor.hop_length
    recipe = Spectrogram(
        extractor.sampling_rate,
        samples,
        CLAP_PADDINGS.get(extractor.padding, "zeros"),
        extractor.fft_window_size,
        step,
        samples // step + 1,
        extractor.feature_size,
        (extractor.frequency_min, extractor.frequency_max),
        "htk" if extractor.truncation == "fusion" else "slaney",
    )
    return Preprocessor(recipe, lambda window: _extracted(extractor, window)[0])


EXTRACTORS: dict[str, Callable[[Any, float | None], Preprocessor]] = {
    "ASTFeatureExtractor": _ast,
    "ClapFeatureExtractor": _clap,
    "Wav2Vec2FeatureExtractor": _wav2vec2,
    "WhisperFeatureExtractor": _whisper,
}
