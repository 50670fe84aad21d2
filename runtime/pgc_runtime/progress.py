"""How long work says how far it is. Nothing is shown unless a command sets a display."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")


class Display:
    def progress(
        self, items: Iterable[Item], description: str, total: int | None, beside_results: bool
    ) -> Iterable[Item]:
        return items

    def spinner(self, description: str) -> AbstractContextManager[None]:
        return nullcontext()


display: ContextVar[Display] = ContextVar("display")


def progress(
    items: Iterable[Item], description: str, total: int | None = None, beside_results: bool = False
) -> Iterable[Item]:
    """Count the items as they are taken. With `beside_results`, each prints a result too."""
    return display.get(Display()).progress(items, description, total, beside_results)


def spinner(description: str) -> AbstractContextManager[None]:
    """Announce work of unknown length."""
    return display.get(Display()).spinner(description)
