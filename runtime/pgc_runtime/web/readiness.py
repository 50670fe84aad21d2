"""Tell whether a scene has been taught enough: do its examples recognise each other?"""

from collections import defaultdict
from typing import Any

from pgc_core import Calibrator
from pgc_runtime.pipeline.observation import Answer

FEWEST = 3  # examples of each label, so that two are left when one is held out
ENOUGH = 0.9  # the share of examples that must reach the threshold when they are held out


def readiness(calibrator: Calibrator[Any], answer: Answer) -> dict[str, Any]:
    """Return a verdict in a word and in a sentence, and the figures of each label."""
    scores = defaultdict[str, list[float]](list)
    pairs = zip(calibrator.examples, calibrator.held_out_scores(), strict=True)
    for example, score in (x for x in pairs if x[0].index is not None):
        scores[example.label].append(float(score))
    labels = answer.labels if answer.zone.among else list(scores)
    counts = {x: len(scores[x]) for x in labels}
    recognised = {x: sum(y >= answer.zone.threshold for y in scores[x]) for x in labels}
    figures = [{"label": x, "examples": counts[x], "recognised": recognised[x]} for x in labels]
    tally = f"{sum(recognised.values())} of {sum(counts.values())} examples are recognised"
    if missing := [x for x in labels if x not in calibrator.labels]:
        verdict, text = "untaught", f"Show it {_listed(missing)}."
    elif few := [x for x in labels if counts[x] < FEWEST]:
        verdict = "unchecked"
        text = f"Too few examples to tell how well it does. Show it {_listed(few)} in other light."
    elif sum(recognised.values()) < ENOUGH * sum(counts.values()):
        weakest = min(labels, key=lambda x: recognised[x] / counts[x])
        verdict, text = "weak", f"Only {tally} from the others. Show it more of “{weakest}”."
    else:
        verdict, text = (
            "enough",
            f"Taught enough for the conditions shown: {tally} from the others.",
        )
    return {"verdict": verdict, "text": text, "labels": figures}


def _listed(labels: list[str]) -> str:
    return " and ".join(f"“{x}”" for x in labels[:3]) + " and others" * (len(labels) > 3)
