"""The JSON that the HTTP API answers with. The docstrings go into its OpenAPI description."""

from typing import Literal, TypedDict

from pgc_runtime.inference.result import Box
from pgc_runtime.outputs.stills import Caption

Scores = list[tuple[str, float]]  # the likeliest label first


class Error(TypedDict):
    """The cause, and what to do about it."""

    error: str


class Done(TypedDict):
    """The change is on the disk."""


class _Named(TypedDict, total=False):
    camera: str
    zone: str


class Feed(_Named):
    """A camera's whole picture, or one of its zones. `watched` labels raise events."""

    key: str
    watch: Literal["scene", "subjects", "ignore"]
    region: tuple[float, ...] | None
    is_drawn: bool
    labels: list[str]
    watched: list[str]
    active: list[str]
    state_file: str | None


class Feeds(TypedDict):
    items: list[Feed]


class Labels(TypedDict):
    """`watched` are those that raise events."""

    labels: list[str]
    watched: list[str]


class Subject(TypedDict):
    id: int
    label: str
    score: float
    box: Box


class Sensor(TypedDict):
    """`age` is the seconds since it last gave anything."""

    up: bool
    reason: str
    age: float | None


class Health(TypedDict):
    """`rate` is in results a second, and `result_age` in seconds."""

    sensors: dict[str, Sensor]
    stalled: bool
    result_age: float | None
    rate: float


class LabelReadiness(TypedDict):
    label: str
    examples: int
    recognised: int


class _Checked(TypedDict, total=False):
    labels: list[LabelReadiness]


class Readiness(_Checked):
    """Whether a scene's examples recognise each other."""

    verdict: Literal["pending", "untaught", "unchecked", "weak", "enough"]
    text: str


class _LatestResult(_Named, total=False):
    time: float
    utc: str
    label: str
    score: float
    source_label: str
    source_score: float
    views: list[str]
    reliability: dict[str, float]
    subjects: list[Subject]
    unnamed: list[Subject]
    scores: dict[str, float]
    calibrated: Scores
    frozen: Scores
    picture_age: float | None
    sound_age: float | None
    dropped_frames: int
    lost_samples: int
    has_sound: bool
    aspect: float
    picture: str
    spectrogram: str


class LiveFeed(_LatestResult):
    """A feed with its health, and its latest result if it has one."""

    key: str
    camera_key: str
    input: str
    is_drawn: bool
    watch: Literal["scene", "subjects", "ignore"]
    among: list[str]
    own_among: list[str]
    group: str
    state: str | None
    is_cropped: bool
    active: list[str]
    health: Health
    region: Box | None
    crop: Box | None
    teachable: bool
    hop: float
    has_a_choice: bool
    readiness: Readiness | None


class Unused(TypedDict):
    """A stored camera, zone or state file that nothing uses."""

    key: str
    text: str
    labels: list[str]
    is_deliberate: bool
    can_take_up: bool
    needs_camera: bool
    is_zone: bool
    feed: str | None


class Status(TypedDict):
    """`waiting` says why each camera has not opened. `revision` changes with any list."""

    feeds: list[LiveFeed]
    waiting: dict[str, str]
    read_only: str
    revision: str
    doubts: int
    notices: list[str]
    unused: list[Unused]


class Event(TypedDict):
    """`score` is its highest, and `seconds` is null until it ends. `taught` is a user's label."""

    number: int
    label: str
    score: float
    seconds: float | None
    is_open: bool
    has_clip: bool
    caption: Caption
    taught: str | None


class _EventSummary(TypedDict, total=False):
    labels: list[str]
    newer: int


class Events(_EventSummary):
    """`trouble` says why the history may lack events."""

    items: list[Event]
    more: bool
    trouble: str


class Doubt(TypedDict):
    caption: Caption


class Doubts(TypedDict, total=False):
    """It has `items` and `more`, or with `shown` it has `ids` and `taught`."""

    items: list[Doubt]
    more: bool
    ids: list[str]
    taught: dict[str, str | None]


class Example(TypedDict):
    """Its `number` and `source` together name it."""

    number: int
    label: str
    index: int | None
    source: str
    is_subject: bool
    media: str


class ListedExample(Example):
    feed: str
    group: str
    caption: Caption | None


class Examples(TypedDict):
    items: list[ListedExample]
    more: bool
    labels: list[str]


class _SceneAnswer(TypedDict, total=False):
    label: str
    score: float


class Taught(_SceneAnswer):
    """For a scene, `label` and `score` are the answer for the example, now that it is taught."""

    example: Example


class HeldFrame(TypedDict):
    """The caption of the best subject, or else of the whole frame, and those of all subjects."""

    id: str
    feed: str
    time: float
    answers: Scores
    crop: Box | None
    aspect: float
    has_sound: bool
    box: Box | None
    subjects: list[Caption]


class Classification(TypedDict):
    """`top` has the likeliest labels with their scores."""

    feed: str
    label: str
    score: float
    top: Scores
    views: list[str]
