"""Find what moves, follow it, and name its crop against the same part of the background."""

from pgc_runtime.inference.subjects.crops import Crop, moving_crops
from pgc_runtime.inference.subjects.scores import subject_probabilities

__all__ = ["Crop", "moving_crops", "subject_probabilities"]
