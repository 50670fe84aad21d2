"""What a competent PyTorch user would write for a GPU, from raw frames to features.

The model is in fp16. Frames go through pinned memory and are prepared on the GPU, the towers run
on two streams, and all of it is replayed as one CUDA graph.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pgc_export.backbones import Backbone
from pgc_export.backbones.cav_mae import FBANK, PIXELS
from pgc_runtime import Frame
from pgc_runtime.sensors import sound

TAPS = 97  # of the low-pass filter from 48 to 16 kHz


class TorchRival:
    """Takes as many frames as `examples`, of the same shapes."""

    def __init__(self, backbone: Backbone, examples: Sequence[Frame], place: str) -> None:
        self.network, self.on_gpu = backbone.network, place == "cuda"
        self.model = copy.deepcopy(backbone.source.module).half().to(place)
        arrays = {PIXELS: [x.image for x in examples], FBANK: [x.audio for x in examples]}
        self.pinned = {name: torch.tensor(np.stack(arrays[name])) for name in backbone.preprocess}
        if self.on_gpu:
            self.pinned = {name: x.pin_memory() for name, x in self.pinned.items()}
            self.streams = {name: torch.cuda.Stream() for name in self.pinned}
        sinc = np.sinc(0.97 / 3 * (np.arange(TAPS) - TAPS // 2)) * np.kaiser(TAPS, 9)
        pixels = self.network.picture
        constants = sinc / sinc.sum(), np.hanning(400), sound.mel_triangles(np).matrix
        self.low_pass, self.hann, self.triangles, self.mean, self.deviation = (
            torch.tensor(x, dtype=torch.float32, device=place)
            for x in (*constants, pixels.mean, pixels.deviation)
        )
        self.tensors: dict[str, Tensor] = {}
        self.replays = {True: self._captured(list(self.pinned))}
        self.all_new_tensors = dict(self.tensors)  # their memory is the first CUDA graph's
        self.replays[False] = self._captured([PIXELS])

    def __call__(self, frames: Sequence[Frame], new_sound: bool = True) -> dict[str, np.ndarray]:
        """Return (frames, width) for each view. It is told when the sound is the same."""
        for index, frame in enumerate(frames):
            self.pinned[PIXELS][index] = torch.from_numpy(frame.image)
            if new_sound and FBANK in self.pinned:
                self.pinned[FBANK][index] = torch.from_numpy(frame.audio)
        return dict(zip(self.network.views, self.replays[new_sound]().cpu().numpy(), strict=True))

    def _captured(self, sensors: list[str]) -> Callable[[], Tensor]:
        if not self.on_gpu:
            self._forward(sensors)
            return lambda: self._forward(sensors)
        for _ in range(3):
            self._forward(sensors)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            views = self._forward(sensors)
        return lambda: (graph.replay(), views)[1]

    def _forward(self, sensors: list[str]) -> Tensor:
        prepare = {PIXELS: self._pixels, FBANK: self._fbank}
        for sensor in sensors:
            if self.on_gpu:
                self.streams[sensor].wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.streams[sensor]) if self.on_gpu else nullcontext():
                raw = self.pinned[sensor].to(self.mean.device, non_blocking=True)
                self.tensors[sensor] = prepare[sensor](raw).half()
                self._run(lambda inputs, sensor=sensor: inputs == [sensor])
        for sensor in sensors if self.on_gpu else []:
            torch.cuda.current_stream().wait_stream(self.streams[sensor])
        self._run(lambda inputs: len(inputs) > 1)
        return torch.stack([self.tensors[view] for view in self.network.views]).float()

    def _run(self, takes: Callable[[list[str]], bool]) -> None:
        for graph in (graph for graph in self.network.graphs if takes(graph.inputs)):
            made = getattr(self.model, graph.name)(*(self.tensors[x] for x in graph.inputs))
            self.tensors.update(
                zip(graph.outputs, made if graph.outputs[1:] else [made], strict=True)
            )

    def _pixels(self, pictures: Tensor) -> Tensor:
        pixels, (height, width) = self.network.picture, pictures.shape[1:3]
        side = pixels.size[0]
        resized = (side, side * width // height if pixels.keeps_shape else side)
        planes = pictures.permute(0, 3, 1, 2).float()
        planes = functional.interpolate(planes, resized, mode=pixels.resample, antialias=True)
        square = planes[..., round((resized[1] - side) / 2) :][..., :side].clamp(0, 255) / 255
        return (square - self.mean[:, None, None]) / self.deviation[:, None, None]

    def _fbank(self, stereo: Tensor) -> Tensor:
        filterbank = self.network.sound
        padded = functional.pad(stereo.mean(dim=2), (TAPS // 2, TAPS // 2))
        mono = (padded.unfold(1, TAPS, 3) @ self.low_pass)[:, -filterbank.samples :]
        frames = mono.unfold(1, 400, 160)
        frames = frames - frames.mean(dim=2, keepdim=True)
        frames = (frames - 0.97 * frames.roll(1, 2)) * self.hann
        power = torch.fft.rfft(frames, 512).abs() ** 2
        energies = (power @ self.triangles).clamp(min=float(sound.FLOOR)).log()
        energies = functional.pad(energies, (0, 0, 0, filterbank.rows - energies.shape[1]))
        return (energies - filterbank.mean) / filterbank.deviation
