"""Calibrators that learn from unlabelled features, for any model with a linear head."""

from pgc_core.calibrator import Calibrator, step_all
from pgc_core.errors import InputError, MemoryLimitError, PgcError, StateError
from pgc_core.examples import Example
from pgc_core.methods import DEFAULT_METHOD, METHODS, create_calibrator, load_calibrator

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Calibrator",
    "Example",
    "InputError",
    "MemoryLimitError",
    "PgcError",
    "StateError",
    "create_calibrator",
    "load_calibrator",
    "step_all",
]
