"""CAV-MAE: an audio tower, a video tower and a joint part."""

from functools import partial
from pathlib import Path

from pgc_core import InputError
from pgc_core.head import Head
from pgc_export.backbones import Backbone, class_labels, fingerprint
from pgc_export.download import VGGSOUND, downloaded
from pgc_export.torch_graphs import TorchGraphs
from pgc_models import demo, preprocess
from pgc_models.cav_mae import CavMaeSize
from pgc_models.checkpoint import Checkpoint, CheckpointError, read_checkpoint
from pgc_runtime.bundle.manifest import Graph, Network
from pgc_runtime.data.labels import Label, read_labels
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import Filterbank

FBANK, PIXELS = "fbank", "pixels"
VIEWS = ["fused", "audio", "video"]
# Each tower ends in its own view, so one sensor needs one graph and unchanged sound needs none.
GRAPHS = [
    Graph("audio_tower", [FBANK], ["audio_tokens", "audio"]),
    Graph("video_tower", [PIXELS], ["video_tokens", "video"]),
    Graph("joint", ["audio_tokens", "video_tokens"], ["fused"]),
]


def preprocessing(size: CavMaeSize) -> tuple[Filterbank, Pixels]:
    square = size.image_size, size.image_size
    return (
        Filterbank(size.audio_rows, preprocess.FBANK_MEAN, preprocess.FBANK_DEVIATION),
        Pixels(square, square, True, preprocess.IMAGENET_MEAN, preprocess.IMAGENET_DEVIATION),
    )


def open_checkpoint(checkpoint: str, view_norms: str | None, any_head: bool = False) -> Checkpoint:
    """Read a file, the public model named `vggsound`, or the digits model named `demo`."""

    def read(path: Path) -> Checkpoint:
        try:
            return read_checkpoint(
                path, None if view_norms is None else view_norms == "separate", any_head
            )
        except CheckpointError as error:
            raise InputError(str(error)) from error

    if checkpoint == "vggsound":
        names = [label.name for label in downloaded(VGGSOUND["labels"], read_labels)]
        return Checkpoint(downloaded(VGGSOUND["model"], read).model, names)
    return read(demo.CHECKPOINT if checkpoint == "demo" else Path(checkpoint))


def load(
    checkpoint: str | None,
    labels: Path | None,
    view_norms: str | None = None,
    multi_label: bool = False,
) -> Backbone:
    stored = open_checkpoint(checkpoint or "demo", view_norms)
    model, size = stored.model, stored.model.size
    own = [Label(name) for name in stored.labels or []]
    if checkpoint == "vggsound":
        own = downloaded(VGGSOUND["labels"], read_labels)  # for their mids
    names, remark = class_labels(checkpoint, size.classes, labels, own)
    if not checkpoint:
        remark = "No --checkpoint given: this is the digits demo, for 0 to 9."
    filterbank, pixels = preprocessing(size)
    head = model.head.state_dict()
    return Backbone(
        name="cav-mae",
        source=TorchGraphs(model),
        network=Network({PIXELS: pixels, FBANK: filterbank}, GRAPHS, VIEWS),
        preprocess={
            FBANK: partial(preprocess.filterbank, rows=size.audio_rows),
            PIXELS: partial(preprocess.pixels, size=size.image_size),
        },
        heads=dict.fromkeys(VIEWS, Head(head["weight"].numpy(), head["bias"].numpy())),
        labels=names,
        weights_id=fingerprint(model.state_dict(), model.separate_norms),
        remark=remark,
        example=demo.VIDEO if checkpoint in (None, "demo") else None,
        multi_label=multi_label or stored.is_multi_label,
    )
