"""FFmpeg's hardware decoders. One that is asked for is never replaced by the processor."""

from typing import Any

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from pgc_core import InputError

SOFTWARE = "cpu"
CODECS = ("h264", "hevc")  # that cameras send
ADVICE = f"give the decoder {SOFTWARE}, or none"
COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")


class NoHardwareDecoderError(InputError):
    """No retry can mend it."""


class HardwareDecoder:
    """`name` is FFmpeg's, such as "cuda", or "vaapi:/dev/dri/renderD129" with a device."""

    def __init__(self, name: str) -> None:
        self.name = name
        kind, _, device = name.partition(":")
        if kind not in (kinds := _usable_kinds()):
            raise NoHardwareDecoderError(
                f"this FFmpeg has no decoder {name}; choose from {', '.join([SOFTWARE, *kinds])}, "
                "or build PyAV against an FFmpeg that has it"
            )
        self._kind, self._device = kind, device or None
        self._context(next(x for x in CODECS if kind in _kinds_of(x)))

    def in_place_of(self, software: Any) -> Any:
        """Return a decoder for the stream of a software one."""
        if not (context := self._context(software.name)).is_hwaccel:
            raise NoHardwareDecoderError(f"{self.name} cannot decode {software.name}; {ADVICE}")
        context.extradata = software.extradata
        copy_colour_tags(software, context)
        return context

    def _context(self, codec: str) -> Any:
        try:
            hardware = HWAccel(self._kind, self._device, allow_software_fallback=False)
            return av.CodecContext.create(codec, "r", hardware)
        except (av.FFmpegError, ValueError) as error:
            raise NoHardwareDecoderError(
                f"the decoder {self.name} cannot be opened; install its driver and let this user "
                f"open its device, or {ADVICE}"
            ) from error


def copy_colour_tags(source: Any, target: Any) -> None:
    for name in COLOUR_TAGS:
        setattr(target, name, getattr(source, name))


def _usable_kinds() -> list[str]:
    """FFmpeg may be built with a kind of device, and with no decoder that uses it."""
    return [x for x in hwdevices_available() if any(x in _kinds_of(y) for y in CODECS)]


def _kinds_of(codec: str) -> set[str]:
    return {x.device_type.name for x in av.Codec(codec, "r").hardware_configs}
