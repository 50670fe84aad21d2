"""Films made of a real picture, figures that cross it, and the nuisances of a real camera."""

from dataclasses import dataclass

import cv2
import numpy as np
from sklearn.datasets import load_sample_image

from pgc_runtime import EventDetector

STEP = 0.2
MAGENTA, CYAN, VIOLET, LIME = (230, 20, 230), (10, 220, 220), (130, 10, 250), (90, 250, 10)


def garden(size=(384, 256)):
    return cv2.resize(load_sample_image("china.jpg"), size, interpolation=cv2.INTER_AREA)


def figure(colour, shape=(70, 30)):
    """Return a striped oval, in RGBA."""
    rows, columns = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    is_inside = rows**4 + columns**4 <= 1
    shades = np.broadcast_to(0.85 + 0.15 * np.sign(np.sin(9 * rows)), shape)
    return np.dstack([shades[..., None] * colour, 255 * is_inside]).astype(np.uint8)


@dataclass
class Actor:
    """It is in the film from the first of its (seconds, x, y) stops to the last."""

    picture: np.ndarray  # RGBA
    stops: list

    def centre(self, time):
        times, *axes = zip(*self.stops, strict=True)
        return [float(np.interp(time, times, x)) for x in axes]

    def onto(self, scene, time):
        if not self.stops[0][0] <= time <= self.stops[-1][0]:
            return scene
        size = np.array(scene.shape[1::-1])
        corner = np.round(self.centre(time) * size - np.array(self.picture.shape[1::-1]) / 2)
        layer = cv2.warpAffine(self.picture, np.c_[np.eye(2), corner], size.tolist())
        share = layer[..., 3:] / np.float32(255)
        return scene + share * (layer[..., :3] - scene)


def walker(picture, start, seconds=5, y=0.6):
    return Actor(picture, [(start, -0.1, y), (start + seconds, 1.1, y)])


def sitter(picture, start, end, x=0.5, y=0.6):
    return Actor(picture, [(start, -0.1, y), (start + 2, x, y), (end - 2, x, y), (end, 1.1, y)])


def film(scene, seconds, actors=(), nuisance=None, step=STEP, noise=2):
    """Yield each picture with its time. A nuisance maps a picture and its time to another."""
    grain = np.random.default_rng(0).normal(0, noise, (len(scene) + 32, *scene.shape[1:]))
    grain = grain.astype(np.float32)
    for index in range(round(seconds / step)):
        time, picture = index * step, scene.astype(np.float32)
        for actor in actors:
            picture = actor.onto(picture, time)
        picture = nuisance(picture, time) if nuisance else picture
        yield time, (picture + grain[7 * index % 32 :][: len(scene)]).clip(0, 255).astype(np.uint8)


def visits(classifier, moments, timed=True):
    """Return the label, start and end of each event, in the order of their starts."""
    detector, events = EventDetector(classifier.labels), []
    for time, picture in moments:
        events += detector.update(classifier.step(picture, time=time if timed else None), time)
    ends = [x for x in events + detector.end_all(time) if x.event == "end"]
    return sorted(((x.label, x.start, x.since) for x in ends), key=lambda x: x[1])


def _grid(picture):
    """Return each pixel's place down and across, from 0 to 1."""
    down, across = (np.linspace(0, 1, x, dtype=np.float32) for x in picture.shape[:2])
    return down[:, None, None], across[None, :, None]


def _chance(time):
    return np.random.default_rng(round(time * 1000))


def shadow(picture, time):
    """A long one with a sharp edge crosses the ground, against the walkers, every eight seconds."""
    y, x = _grid(picture)
    reach = np.hypot((x - 1.3 + time % 8 / 5 + (y - 0.7) / 2) / 0.1, (y - 0.7) / 0.25)
    return picture * (1 - 0.5 * np.clip(10 * (1 - reach), 0, 1))


def clouds(picture, time):
    y, x = _grid(picture)
    return picture * (0.8 + 0.2 * np.clip(3 * np.sin(4 * x + 2 * y - 0.8 * time), -1, 1))


def wind(picture, time):
    """All in the upper right sways in gusts, each twig in its own time."""
    y, x = (x[..., 0] for x in _grid(picture))
    height, width = picture.shape[:2]
    sway = 0.012 * width * np.clip(4 * (1 - np.hypot(x - 0.75, y - 0.35) / 0.35), 0, 1)
    sway *= np.float32(np.sin(time / 2) ** 2)
    across = x * (width - 1) + sway * np.sin(5 * time + 31 * y + 17 * x)
    down = y * (height - 1) + sway * np.sin(7 * time + 23 * x) / 2
    return cv2.remap(picture, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def headlights(picture, time):
    """At dusk, a pair of beams sweeps over the scene every six seconds, and glares."""
    y, x = _grid(picture)
    places = time % 6 / 2 - 0.6, time % 6 / 2 - 0.4
    beams = sum(np.exp(-(((x - at) / 0.1) ** 2) - ((y - 0.7) / 0.2) ** 2) for at in places)
    return picture * (0.45 + beams) + 50 * beams


def rain(picture, time):
    """From the third second on, streaks fall everywhere, and a few drops close to the lens."""
    (height, width), chance = picture.shape[:2], _chance(time)
    streaks = np.zeros((height, width), np.float32)
    for index, (x, y) in enumerate(chance.integers((width, height), size=(200 * (time >= 3), 2))):
        end = int(x + width // 100), int(y + height // 12)
        cv2.line(streaks, (int(x), int(y)), end, 0.5, 3 if index < 6 else 1)
    return picture + cv2.blur(streaks, (2, 2))[..., None] * (230 - picture)


def shake(picture, time):
    """From the third second on, the camera jumps and turns a little."""
    (height, width), (x, y, turn) = picture.shape[:2], _chance(time).uniform(-1, 1, 3) * (time >= 3)
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0.3 * turn, 1.04)
    matrix[:, 2] += 0.015 * width * x, 0.015 * height * y
    return cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def clock(picture, time):
    picture, size = picture.astype(np.uint8), picture.shape[1] / 640
    text = f"2027-01-04 23:{58 + int(time + 50) // 60}:{int(time + 50) % 60:02}"
    for colour, thickness in ((0, 5), (255, 2)):
        cv2.putText(picture, text, (8, round(32 * size)), 0, size, (colour,) * 3, thickness)
    return picture


def infrared(picture, time):
    """At the eighth second the colour goes, leaves turn pale, and a lamp lights the middle."""
    if time < 8:
        return picture
    y, x = _grid(picture)
    red, green, blue = np.split(picture, 3, axis=2)
    grey = 0.5 * red + 0.3 * green + 0.1 * blue + 1.5 * np.clip(green - (red + blue) / 2, 0, 40)
    lit = 255 * (grey / 255) ** 0.8 * (1 - 1.2 * ((x - 0.5) ** 2 + (y - 0.5) ** 2))
    return lit.repeat(3, axis=2)


def lamp(picture, time):
    """One that lit the left more than the right goes out at the eighth second."""
    return picture if time < 8 else picture * (0.4 + 0.3 * _grid(picture)[1])


NUISANCES = [shadow, clouds, wind, headlights, rain, shake, clock, infrared, lamp]
