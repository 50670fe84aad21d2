"""An evaluation as one HTML page that needs nothing else."""

import re
from collections import Counter
from dataclasses import dataclass

import jinja2

from pgc_runtime.evaluation import charts, event_summary, summary
from pgc_runtime.evaluation.evaluate import FROZEN, Evaluation
from pgc_runtime.evaluation.events import EventEvaluation

MOST_MISTAKES = 10
SHORT, START, END = 16, 4, 8  # letters of a name that fit an axis; that always show of a longer one
WORD = re.compile(r"[^\W\d_]+|\d+")


@dataclass(frozen=True)
class Cell:
    row: int
    column: int
    frames: int
    share: float  # of the row's frames


def as_html(evaluation: Evaluation | EventEvaluation) -> str:
    if isinstance(evaluation, EventEvaluation):
        return _page("event_report.html", evaluation=evaluation, summary=event_summary)
    featured = summary.featured_method(evaluation)
    compared = [
        x for x in dict.fromkeys([featured, FROZEN]) if x in summary.active_methods(evaluation)
    ]
    tallies = {name: evaluation.methods[name].confusions for name in compared}
    classes = sorted({index for tally in tallies.values() for x in tally for index in x[:2]})
    names = [evaluation.labels[index] for index in classes]
    return _page(
        "report.html",
        evaluation=evaluation,
        summary=summary,
        names=names,
        short_names=shortened(names),
        matrices={name: _cells(tally, classes) for name, tally in tallies.items()},
        mistakes=_mistakes(evaluation, compared[0]),
        by_class=_by_class(evaluation, compared),
    )


def shortened(names: list[str]) -> list[tuple[str, str]]:
    """Return a start, which may be cut, and an end for each name, so that no two look alike.

    Long names lose the words that most names have. Where that is not enough, all are numbered.
    """
    uses = Counter(word for name in names for word in set(WORD.findall(name)))

    def own_part(name: str) -> str:
        marked = WORD.sub(lambda x: "…" if 2 * uses[x[0]] > len(names) else x[0], name)
        return re.sub(r"[\W_]*…[\W_]*", "…", marked) if WORD.search(marked) else name

    short = [x if len(x) <= SHORT else own_part(x) for x in names]
    parts = [(x, "") if len(x) <= END else (x[:-END], x[-END:]) for x in short]
    looks = {x if len(x) <= SHORT else (x[:START], x[-END:]) for x in short}
    if len(looks) == len(names):
        return parts
    return [(x, f" #{number}") for number, x in enumerate(short, 1)]


def _page(name: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(name).render(charts=charts, **values)


def _frames_by_class(tally: list[tuple[int, int, int]]) -> Counter[int]:
    frames = Counter[int]()
    for true, _, count in tally:
        frames[true] += count
    return frames


def _cells(tally: list[tuple[int, int, int]], classes: list[int]) -> list[Cell]:
    """Only the cells that are not empty, so a thousand classes still make a small page."""
    place, frames = {index: row for row, index in enumerate(classes)}, _frames_by_class(tally)
    return [Cell(place[true], place[given], n, n / frames[true]) for true, given, n in tally]


def _mistakes(evaluation: Evaluation, name: str) -> summary.Table:
    labels = evaluation.labels
    wrong = [x for x in evaluation.methods[name].confusions if x[0] != x[1]]
    commonest = sorted(wrong, key=lambda x: -x[2])[:MOST_MISTAKES]
    rows = [[labels[true], labels[given], str(count)] for true, given, count in commonest]
    return [["true class", f"mistaken by {name} for", "frames"], *rows] if rows else []


def _by_class(evaluation: Evaluation, names: list[str]) -> summary.Table:
    frames = _frames_by_class(evaluation.methods[FROZEN].confusions)
    hits = [
        {x[0]: x[2] for x in evaluation.methods[name].confusions if x[0] == x[1]} for name in names
    ]
    rows = [
        [evaluation.labels[index], str(count), *(f"{x.get(index, 0) / count:.0%}" for x in hits)]
        for index, count in frames.items()
    ]
    return [["class", "frames", *names], *rows]
