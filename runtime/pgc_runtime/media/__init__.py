"""Files read as a sequence of moments, each a picture and the sound around it."""

from pgc_runtime.media.files import Moment, read_clip, read_moments
from pgc_runtime.media.fitting import Fit
from pgc_runtime.media.folders import find_media

__all__ = ["Fit", "Moment", "find_media", "read_clip", "read_moments"]
