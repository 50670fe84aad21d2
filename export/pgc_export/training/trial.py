"""The events that held-out sounds raise over backgrounds, by the rules of pgc run."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pgc_export.backbones.trained import Tower
from pgc_export.training.mixing import Mixer
from pgc_export.training.settings import Settings
from pgc_export.training.tuning import logits_of
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.capture.moments import usual_audio_hop
from pgc_runtime.inference.result import NOTHING, Result
from pgc_runtime.pipeline.events import EventDetector
from pgc_runtime.progress import progress

HEADER = ["over background", "events found", "false events"]


@dataclass(frozen=True)
class Trial:
    """Counts by label. A false event is one that was raised while its own sound did not play."""

    played: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    false: Counter[str] = field(default_factory=Counter)

    def cells(self, label: str | None) -> list[str]:
        """Return a label's row, or with None the sums for all that raise events."""
        if label == NOTHING:
            return [str(self.played[label]), "-", "-"]
        labels = [label] if label else {*self.played, *self.false} - {NOTHING}
        return [str(sum(x[y] for y in labels)) for x in (self.played, self.found, self.false)]


def run_trial(
    tower: Tower, labels: Sequence[str], mixer: Mixer, held: Collection[int], settings: Settings
) -> Trial:
    samples, rate, trial = mixer.recipe.samples, mixer.recipe.sample_rate, Trial()
    hop = usual_audio_hop(Network({"sound": mixer.recipe}, [], []))
    for label, sound in progress(mixer.trial(held), "Counting events"):
        starts = range(0, len(sound) - samples + 1, round(hop * rate))
        logits = logits_of(tower, [sound[x : x + samples] for x in starts], settings).numpy()
        detector = EventDetector(labels)
        raised = {
            event.label
            for start, row in zip(starts, logits, strict=True)
            for event in detector.update(Result(labels, row, row, {}, {}), start / rate, hop)
        }
        trial.played[label] += 1
        trial.found[label] += label in raised
        trial.false.update(raised - {label})
    return trial
