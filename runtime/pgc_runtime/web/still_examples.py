"""A still, or a posted picture and sound, as an example."""

import io
from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from pgc_core import InputError
from pgc_runtime.config.region import Region
from pgc_runtime.inference.calibration import FROZEN, Calibration
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.example_media import ExampleMedia
from pgc_runtime.inference.examples import still_id_of
from pgc_runtime.inference.teaching import encoded
from pgc_runtime.outputs.stills import PICTURE_SIDE, Still
from pgc_runtime.pipeline.stored_media import still_media
from pgc_runtime.sensors.inputs import PICTURE, SOUND
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.squeezing import crops


def in_high_quality(stills: Sequence[Still], picture: Picture | None) -> list[Still]:
    """Give one frame's stills a finer JPEG. The history's can weaken an example made from it."""
    if picture is None:
        return list(stills)
    image = Image.fromarray(picture)
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(stored := io.BytesIO(), "JPEG", quality=95, subsampling="4:4:4")
    jpeg = stored.getvalue()
    return [replace(x, picture=jpeg) for x in stills]


def teach_still(
    classifier: Classifier, calibration: Calibration, still: Still, label: str, source: str
) -> None:
    """The picture keeps the still's features, and a sound is encoded again at other places."""
    features, caption, network = still.features, still.caption, classifier.network
    is_cropped = crops(network.picture) and classifier.region != Region()
    is_zone = "/" in caption.feed and not is_cropped
    media = still_media(
        still.picture, still.sound, caption.box, caption.crop, classifier.region, is_zone
    )
    if media.sound is not None:
        if len(media.sound) >= (network.window_samples or 0):
            features = _spare(classifier).example_rows(features, media.sound, media.sample_rate)
        else:  # the window was not yet full, so only the picture is taught
            features = {
                view: x for view, x in features.items() if SOUND not in network.sources(view)
            }
        if not features:
            raise InputError("the microphone had only just started; choose a later frame")
    sensors = {x for view in features for x in network.sources(view)}
    media = replace(
        media,
        picture=media.picture if PICTURE in sensors else None,
        sound=media.sound if SOUND in sensors else None,
    )
    # An example that only gets another label keeps its media, which may be finer than the still.
    earlier = (x.media for x in calibration.calibrator.examples if still_id_of(x) == caption.id)
    kept, is_subject = next(earlier, "") or calibration.keep(media), caption.box is not None
    calibration.teach(features, [label], [source], is_subject, as_one=True, media=[kept])


def teach_media(
    classifier: Classifier, calibration: Calibration, media: ExampleMedia, label: str, source: str
) -> None:
    media, features = encoded(_spare(classifier), media)
    kept, is_subject = calibration.keep(media), media.kind == "subject"
    calibration.teach(features, [label], [source], is_subject, as_one=True, media=[kept])


def _spare(classifier: Classifier) -> Classifier:
    """Return one with an encoder of its own, as the camera runs on while it is taught."""
    return Classifier(classifier.model, FROZEN, views=list(classifier.encoder.sources))
