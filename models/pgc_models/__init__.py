"""The PyTorch reference that every export is held to."""

AUDIOSET_CLASSES = 527
