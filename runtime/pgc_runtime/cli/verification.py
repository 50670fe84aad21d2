"""What `pgc verify` finds, as text, JSON and JUnit XML."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pgc_core import InputError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Manifest
from pgc_runtime.cli.terminal import aligned, printable
from pgc_runtime.config.secrets import concealed
from pgc_runtime.data.labels import label_key
from pgc_runtime.engines import Engine, open_engine
from pgc_runtime.inference import parity
from pgc_runtime.inference.answer_changes import Answer, Pair, answers_of, pairs_of
from pgc_runtime.inference.model import Model
from pgc_runtime.media import find_media
from pgc_runtime.media.labelled import paired

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Update:
    """What changes when a bundle takes the place of the `old` one."""

    old: Path
    old_engine: str
    labels_added: list[str]
    labels_removed: list[str]
    compared: int  # moments
    changes: list[Pair]
    unanswered: list[Path]  # the samples that neither bundle takes
    allowed_percent: float

    @property
    def passed(self) -> bool:
        return 100 * len(self.changes) <= self.allowed_percent * self.compared

    @property
    def summary(self) -> str:
        count = len(self.changes)
        return f"{count} of {self.compared} answers would change ({count / self.compared:.1%})"


@dataclass
class Verification:
    """It is filled in step by step, so that a failure still reports what had been found."""

    folder: Path
    device: str | None  # as asked for
    manifest: Manifest | None = None
    engine: str | None = None  # the one that ran
    figures: parity.Figures = field(default_factory=dict)
    update: Update | None = None
    error: str | None = None

    def check_parity(self) -> None:
        bundle = Bundle(self.folder)
        self.manifest = bundle.manifest
        self._verify(bundle, open_engine(bundle, self.device, verify=self._verify))

    def compare(self, old: Path, samples: Path, allowed_percent: float) -> None:
        """One model is loaded at a time, as a small box may not hold both."""
        assert self.manifest
        clips, model = paired(find_media(samples)), Model(old, device=self.device)
        before, engine = answers_of(model, clips), _name(model.engine)
        labels = self.manifest.labels, model.bundle.manifest.labels
        del model
        after = answers_of(Model(self.folder, device=self.device), clips)
        pairs = list(map(pairs_of, clips, before, after))
        if not any(pairs):
            raise InputError(f"{samples} holds nothing that these models take; give other samples")
        self.update = Update(
            old,
            engine,
            _lacking(*labels),
            _lacking(*labels[::-1]),
            sum(map(len, pairs)),
            [x for each in pairs for x in each if x.is_changed],
            [clip[0] for clip, each in zip(clips, pairs, strict=True) if not each],
            allowed_percent,
        )
        if not self.update.passed:
            raise parity.ParityError(
                f"{self.update.summary}, and --max-changed allows {allowed_percent:g}%; "
                f"review them, or keep {old}"
            )

    @property
    def checks(self) -> list[parity.Check]:
        manifest = self.manifest
        return parity.checks(self.figures, manifest.precisions) if manifest else []

    @property
    def setting(self) -> dict[str, str | None]:
        manifest = self.manifest
        found = {x: getattr(manifest, x, None) for x in ("backbone", "target", "precision")}
        device = concealed(self.device) if self.device else found["target"]
        return {"bundle": str(self.folder), **found, "device": device, "engine": self.engine}

    def _verify(self, bundle: Bundle, engine: Engine) -> None:
        try:
            self.figures = parity.verify(bundle, engine)
        except parity.MissError as miss:
            self.figures = miss.figures
            raise
        finally:
            self.engine = _name(engine) if self.figures else None


def _name(engine: Engine) -> str:
    """Leave out the processor's list of flags, and the checksums of TensorRT's plans."""
    return re.sub(r" \[.*\]| [0-9a-f]{64}", "", engine.identity)


def _lacking(labels: list[str], others: list[str]) -> list[str]:
    keys = set(map(label_key, others))
    return [x for x in labels if label_key(x) not in keys]


def as_text(found: Verification) -> str:
    lines = []
    if found.manifest and (checks := found.checks):
        rows = [
            [
                x.view,
                x.precision,
                x.measure,
                f"{x.measured:.6g}",
                f"{x.bound} {x.allowed:g}",
                "passed" if x.passed else "MISSED",
            ]
            for x in checks
        ]
        heading = ["view", "precision", "measure", "measured", "allowed", ""]
        lines += [printable("Ran on {device}, with {engine}".format_map(found.setting))]
        lines += [aligned([heading, *rows], left=6)]
        lines += [parity.describe(found.figures, found.manifest)] * all(x.passed for x in checks)
    if found.update:
        lines += ["", *_update_lines(found.update)]
    return "\n".join(lines)


def _update_lines(update: Update) -> Iterator[str]:
    def said(answer: Answer | None) -> str:
        return f"{', '.join(answer.labels)} ({answer.score:.0%})" if answer else "no answer"

    yield printable(f"Against {update.old}, which ran with {update.old_engine}")
    for title, names in (
        ("Labels added", update.labels_added),
        ("Labels removed", update.labels_removed),
        ("Samples that neither bundle takes", update.unanswered),
    ):
        if names:
            yield printable(f"{title}: {', '.join(map(str, names))}")
    if rows := [[str(x.path), f"{x.time:.2f}", said(x.old), said(x.new)] for x in update.changes]:
        yield aligned([["input", "time", "old", "new"], *rows], left=4)
    yield update.summary


def as_json(found: Verification) -> str:
    report: dict[str, Any] = {"format_version": FORMAT_VERSION, "passed": not found.error}
    report |= {"error": found.error, **found.setting}
    report["views"] = [
        asdict(x) | {"measured": _number(x.measured), "bound": x.bound, "passed": x.passed}
        for x in found.checks
    ]
    if update := found.update:
        report["against"] = {
            "bundle": str(update.old),
            "engine": update.old_engine,
            "labels_added": update.labels_added,
            "labels_removed": update.labels_removed,
            "compared": update.compared,
            "changed": len(update.changes),
            "unanswered": list(map(str, update.unanswered)),
            "changes": [
                {"input": str(x.path), "time": x.time, "old": _fields(x.old), "new": _fields(x.new)}
                for x in update.changes
            ],
        }
    return json.dumps(report, indent=2)


def _fields(answer: Answer | None) -> dict[str, Any] | None:
    if not answer:
        return None
    return {"label": answer.labels[0], "score": _number(answer.score), "labels": answer.labels}


def _number(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else None


def as_junit(found: Verification) -> str:
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=f"pgc verify {found.folder}")
    properties = _add(suite, "properties")
    for name, value in found.setting.items():
        _add(properties, "property", name=name, value=value or "none")

    def case(name: str, lines: list[str], outcome: str | None) -> None:
        element = _add(suite, "testcase", classname=str(found.folder), name=name)
        if outcome:
            _add(element, outcome, message=lines[-1])
        _add(element, "system-out").text = "\n".join(lines)

    for x in found.checks:
        lines = [printable(f"Ran with {found.engine}"), str(x)]
        case(f"{x.view} view", lines, None if x.passed else "failure")
    if update := found.update:
        case("changed answers", [*_update_lines(update)], None if update.passed else "failure")
    if found.error and suite.find("*/failure") is None:
        case("verification", [printable(found.error)], "error")
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for name, path in counted.items():
        root.attrib[name] = suite.attrib[name] = str(len(suite.findall(path)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode()


def _add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    """XML cannot hold control characters, even escaped."""
    return ElementTree.SubElement(parent, tag, {x: printable(y) for x, y in attributes.items()})


FORMATS: dict[str, Callable[[Verification], str]] = {
    "text": as_text,
    "json": as_json,
    "junit": as_junit,
}
