"""Moments of the demo video that its model is sure of."""

from functools import cache

from clips import demo_moments
from pgc_runtime import Classifier


@cache
def clearest(bundle):
    """Return the clean moment of each digit whose picture scores highest, by digit."""
    with Classifier(bundle, "source") as classifier:
        scored = [
            (dict(classifier.predict(moment.image).top(10))[digit], digit, moment)
            for moment, digit in demo_moments()[:40]
        ]
    return {digit: moment for _, digit, moment in sorted(scored, key=lambda x: x[0])}
