"""Keep NumPy's BLAS on one thread while an engine works, as its idle threads spin."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_owner = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so one thread at a time sets it, and lifts it again."""
    with ExitStack() as held:
        if _owner.acquire(blocking=False):
            held.callback(_owner.release)
            held.enter_context(_libraries().limit(limits=1))
        yield


@cache
def _libraries() -> ThreadpoolController:
    """Looking for them takes milliseconds, which is too long for every frame."""
    import numpy  # noqa: F401 (loads the one that matters)

    return ThreadpoolController().select(user_api="blas")
