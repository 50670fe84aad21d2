"""Classify a posted picture or sound as one of the feeds would, and learn nothing from it."""

import hashlib
import secrets
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from msgspec import Meta

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.config.region import Region
from pgc_runtime.inference.example_media import ExampleMedia, Kind
from pgc_runtime.inference.result import Box, Result, Subject
from pgc_runtime.inference.sound_examples import PLACES
from pgc_runtime.inference.subjects.boxes import WHOLE
from pgc_runtime.inference.subjects.crops import cut
from pgc_runtime.inference.subjects.finder import Finder
from pgc_runtime.inference.subjects.viewport import Viewport
from pgc_runtime.inference.teaching import encoded
from pgc_runtime.limits import LimitError
from pgc_runtime.media import Fit, Moment, read_moments
from pgc_runtime.media.files import opened
from pgc_runtime.outputs.stills import Still, still_of
from pgc_runtime.pipeline.observation import Answer, Observation
from pgc_runtime.pipeline.zones import Zone, limited
from pgc_runtime.web.corrections import GONE, Corrections
from pgc_runtime.web.routes import Arguments, NotFoundError
from pgc_runtime.web.site_views import FeedName

LONGEST_RECORDING = 60  # seconds


class Upload(Arguments, kw_only=True):
    feed: FeedName = ""
    picture: Annotated[bytes, Meta(description="A picture or video file, in base64")] = b""
    sound: Annotated[bytes, Meta(description="A sound file, in base64")] = b""
    box: Annotated[
        Box | None, Meta(description="A subject's left, top, width and height; or else all of it")
    ] = None


def classify(
    site: Corrections, upload: Upload, kind: Kind | None = None
) -> tuple[Result | Subject, Still, ExampleMedia]:
    """Return the answer, and a still and media to teach. The same upload gives the same id.

    With a `kind`, the picture has been cut out already.
    """
    camera, answer = site.find(upload.feed)
    network, name = camera.pipeline.classifier.network, answer.zone.name
    if answer.zone.ignore:
        raise InputError("that zone is ignored; choose another feed")
    if upload.box and answer.zone.watch == "scene":
        raise InputError("a box is for a subject, and that feed watches the scene; leave it out")
    if kind and (kind == "subject") == (answer.zone.watch == "scene"):
        raise InputError(f"that feed watches the {answer.zone.watch}; teach a {kind} to another")
    moment = _decoded(upload, network)
    found: Result | Subject
    with camera.owner.held():
        if not (zone := camera.pipeline.zones.get(name)):
            raise NotFoundError(GONE)
        if not zone.is_scene:
            found, answer, media = _subject(zone, moment, upload.box)
        else:
            found, answer, media = _cut_out(zone, moment, kind) if kind else _scene(zone, moment)
    seen = Observation("", "", moment, (), network.sample_rate, keys={name: answer.zone.key})
    still = still_of(seen, answer, found if isinstance(found, Subject) else None)
    digest = hashlib.sha256(repr((answer.zone.key, upload.box)).encode())
    digest.update(upload.picture + upload.sound)
    return found, replace(still, caption=replace(still.caption, id=digest.hexdigest()[:32])), media


def _scene(zone: Zone, moment: Moment) -> tuple[Result, Answer, ExampleMedia]:
    classifier, shown, crop = zone.classifier, zone.shown(moment.image), None
    features = classifier.features(shown, moment.audio, classifier.network.sample_rate)
    picture, config = None, zone.config
    if moment.image is not None:
        size = moment.image.shape[:2]
        region = Region(*config.region or ()).in_fractions(*size)
        picture = moment.image[region.slices(*size)]
        crop = classifier.field_of_view(*size) if shown is moment.image else region.numbers
    result = classifier.calibration.predict(features)
    kind: Kind = "zone" if config.name and not config.is_cropped else "scene"
    media = ExampleMedia(kind, picture, moment.audio, classifier.network.sample_rate)
    return result, replace(zone.answer, result=result, crop=crop, hears=True), media


def _cut_out(zone: Zone, moment: Moment, kind: Kind) -> tuple[Result, Answer, ExampleMedia]:
    media = ExampleMedia(kind, moment.image, moment.audio, zone.classifier.network.sample_rate)
    _, features = encoded(zone.classifier, media, moves_sound=False)
    result = zone.classifier.calibration.predict(features)
    return result, replace(zone.answer, result=result, crop=WHOLE, hears=True), media


def _subject(zone: Zone, moment: Moment, box: Box | None) -> tuple[Subject, Answer, ExampleMedia]:
    """A finder of its own leaves the camera's tracks and background alone."""
    finder = Finder(zone.classifier.model, zone.classifier.calibration)
    viewport = Viewport.of(moment.image, "rgb", Region())
    result = finder.predict(viewport, [box or WHOLE], lambda _: True)
    [subject] = *result.subjects, *result.unnamed
    subject = limited(subject, zone.answer.labels) if zone.config.among else subject
    media = ExampleMedia("subject", cut(viewport.picture, subject.box))
    return subject, replace(zone.answer, crop=WHOLE, hears=False), media


def _decoded(upload: Upload, network: Network) -> Moment:
    if not (files := [x for x in (upload.picture, upload.sound) if x]):
        raise InputError("there is no picture or sound; send a file as the body, or in JSON")
    picture = sound = None
    for moment in (_read(x, network) for x in files):
        picture = picture if moment.image is None else moment.image
        sound = sound if moment.audio is None else moment.audio
    return Moment(0.0, picture, sound)


def _read(content: bytes, network: Network) -> Moment:
    """Return a video's middle, or a sound's loudest window."""
    window, rate = network.window_samples, network.sample_rate
    # Alone in a folder, under a name that nobody knows, it can be no playlist of other files.
    with TemporaryDirectory(prefix="pgc-") as folder:
        (path := Path(folder, secrets.token_hex())).write_bytes(content)
        try:
            with opened(path) as media:
                if media.duration > LONGEST_RECORDING:
                    raise LimitError(f"it is too long; send up to {LONGEST_RECORDING} s")
            [moment] = read_moments(path, window, None, rate, Fit() if network.sees else None)
            if window and moment.image is None:
                moments = read_moments(path, window, window / rate / PLACES, rate, None)
                sounds = (x.audio for x in moments if x.audio is not None)
                moment = replace(moment, audio=max(sounds, key=np.var))
        except InputError as error:
            raise type(error)(str(error).replace(str(path), "the posted file")) from error
    return moment
