"""The sentences that stand for each label in a zero-shot head."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pgc_core import InputError
from pgc_runtime.data.labels import COLUMNS, label_key
from pgc_runtime.data.tables import read_json, read_table
from pgc_runtime.limits import read_text

TEMPLATES = (
    "a photo of a {}.",
    "this picture shows {}.",
    "a close view of the {}.",
    "a {} seen from a distance.",
    "a grainy camera frame of a {}.",
    "{}",
)
SOUND_TEMPLATES = ("this is a sound of {}.", "the sound of {}.", "a recording of {}.", "{}")
HAS_ARTICLE = re.compile(r"(an?|the|no) ", re.IGNORECASE)
ARTICLE_BEFORE_LABEL = re.compile(r"\b(an?|the) (?=\{\})", re.IGNORECASE)


def prompts_by_label(
    labels: Sequence[str],
    templates: Path | None,
    descriptions: Path | None,
    built_in: Sequence[str] = TEMPLATES,
    literally: bool = False,
) -> list[list[str]]:
    """Fill every template with each label, and add that label's descriptions.

    A label's own article replaces the template's, unless they are filled `literally`.
    """
    keys = [label_key(label) for label in labels]
    [(commonest, count)] = Counter(keys).most_common(1)
    if count > 1:
        raise InputError(f"the label {commonest!r} is listed {count} times; keep one of them")
    if len(labels) < 2:
        raise InputError("one label would always be the answer; add what else may be seen or heard")
    forms = _read_templates(templates) if templates else built_in
    described: dict[str, list[str]] = {key: [] for key in keys}
    for label, sentence in _read_descriptions(descriptions) if descriptions else []:
        if label_key(label) not in described:
            raise InputError(f"{descriptions} describes {label!r}, which is not among the labels")
        described[label_key(label)].append(sentence)
    bare = forms if literally else [ARTICLE_BEFORE_LABEL.sub("", form) for form in forms]
    names = (label.replace("_", " ") for label in labels)
    return [
        [x.replace("{}", name) for x in (bare if HAS_ARTICLE.match(name) else forms)]
        + described[key]
        for name, key in zip(names, keys, strict=True)
    ]


def in_lower_case(prompts: list[list[str]], tokenizer: Any) -> list[list[str]]:
    """For a model that was trained on lower case alone. SigLIP 2's tokenizer leaves that to us.

    Where the tokenizer does it, the prompts stay, as they are part of the id that states go by.
    """
    if tokenizer("A")["input_ids"] == tokenizer("a")["input_ids"]:
        return prompts
    return [[sentence.lower() for sentence in sentences] for sentences in prompts]


def _read_templates(path: Path) -> list[str]:
    forms = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    for form in forms or [""]:
        if "{}" not in form:
            raise InputError(f"{path}: the template {form!r} needs {{}} where the label goes")
    return forms


def _read_descriptions(path: Path) -> list[tuple[str, str]]:
    if path.suffix.lower() != ".json":
        columns = {
            "name": COLUMNS["name"],
            "description": ("description", "descriptions", "prompt"),
        }
        rows = read_table(path, read_text(path), columns, columns)
        if rows is None:
            raise InputError(f"{path} has no header that we know; start it with label,description")
        return [(x.cells["name"], x.cells["description"]) for x in rows if x.cells["description"]]
    by_label = read_json(path, dict[str, str | list[str]], '{"label": ["a description"]}')
    return [
        (label, sentence.strip())
        for label, sentences in by_label.items()
        for sentence in ([sentences] if isinstance(sentences, str) else sentences)
    ]
