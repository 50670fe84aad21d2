"""Check the labels that `only` and `among` name."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from pgc_runtime.config.schema import ZoneConfig
from pgc_runtime.data.labels import label_key

Known = Iterable[tuple[ZoneConfig, Collection[str]]]  # zones, each with the labels that it has


def unknown_labels(zones: Known, key: str) -> Iterator[str]:
    """Yield a message for each. A list that several zones inherit needs each label in one."""
    known: dict[tuple[str, tuple[str, ...]], set[str]] = {}
    for zone, labels in zones:
        if not zone.ignore and (named := getattr(zone, key)):
            known.setdefault((getattr(zone, f"{key}_from"), named), set()).update(labels)
    for (place, named), labels in known.items():
        keys = set(map(label_key, labels))
        for label in (x for x in named if label_key(x) not in keys):
            close = get_close_matches(label, labels, 1)
            fix = f"did you mean {close[0]!r}?" if close else "pgc inspect lists the labels"
            yield f"{place}: there is no label {label!r}; {fix}"
