"""The code in the README and the docs."""

import re
import shlex
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page, language):
    return _blocks(page.read_text(), language)


def commands(script):
    """Return each line that calls one of our programs, as its words."""
    lines = script.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("pgc")]


def steps(page):
    """Return the shell blocks of a tutorial, which are those under its numbered headings."""
    sections = re.split(r"^## ", page.read_text(), flags=re.MULTILINE)
    return [block for x in sections if x[0].isdigit() for block in _blocks(x, "sh")]


def _blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
