"""Export in each way that this machine can run, and keep the quickest that passes parity."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np

from pgc_core import InputError, PgcError
from pgc_export.backbones import Backbone
from pgc_export.exporter import Exporter, cause_of
from pgc_export.publish import check_destination, drafting, publish
from pgc_export.targets import TARGETS, target_named
from pgc_runtime.bundle.manifest import Manifest
from pgc_runtime.bundle.schema import read_manifest
from pgc_runtime.cli.bench import SOUND_RATE, made_up_frame
from pgc_runtime.engines.cpu import processor
from pgc_runtime.extras import DeviceError
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.progress import progress

log = logging.getLogger(__name__)

ROUNDS = 12
FRAMES_A_TURN = 3  # the first finds the caches filled with another candidate's weights
LARGE_GRAPHS = 30_000_000  # bytes in fp32. Below it, the frame's other work hides much of a gain.
QUICK_INT8 = re.compile(r"avx2|asimddp|arm64")  # x86-64, ARM with dot products, and Apple's


@dataclass
class Candidate:
    target: str
    precision: str = ""  # none, if the target itself cannot run here
    refusal: str = ""
    seconds: list[float] = field(default_factory=list)  # of its quickest frame in each round

    @property
    def name(self) -> str:
        return f"{self.target} {self.precision}".strip()

    @property
    def frame_seconds(self) -> float:
        return median(self.seconds)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Note a failure as its refusal, so that it does not cost the others' work."""
        try:
            yield
        except OSError:  # a full disk would decide the choice
            raise
        except DeviceError as error:
            self.refusal = str(error)
        except PgcError as error:
            self.refusal = cause_of(error)  # its remedy is another precision or target
        except Exception as error:  # the engines' exceptions share no narrower base
            self.refusal = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def export_fastest(
    backbone: Backbone, folder: Path, samples: Path
) -> tuple[Manifest, list[Candidate]]:
    """Write the quickest bundle. Return it and every candidate, the quickest first."""
    check_destination(folder)
    exporter, candidates = Exporter(backbone, samples), list(_candidates())
    with drafting(folder) as draft:
        for candidate in (trying := _standing(candidates)):
            log.info(f"Trying {candidate.name}, {trying.index(candidate) + 1} of {len(trying)}")
            with candidate.attempt():
                exporter.write(draft / candidate.name, candidate.precision, candidate.target)
        del exporter  # and its traces, before all the bundles are loaded at once
        with ExitStack() as opened:
            steps = {}
            for candidate in _standing(candidates):
                with candidate.attempt():
                    classifier = opened.enter_context(Classifier(draft / candidate.name))
                    steps[candidate.name] = classifier.step
            _time(candidates, steps, backbone)
        ranked = sorted(_standing(candidates), key=lambda x: x.frame_seconds)
        if not ranked:
            first = candidates[0]
            raise InputError(
                f"no target and precision passed, and nothing was written; for {first.name}, "
                f"{first.refusal}; export without --fastest to see what to do"
            )
        manifest = read_manifest(draft / ranked[0].name)
        publish(draft / ranked[0].name, manifest, folder)
    return manifest, ranked + [x for x in candidates if x.refusal]


def _candidates() -> Iterator[Candidate]:
    for name in TARGETS:
        whole = Candidate(name)
        with whole.attempt():
            target = target_named(name)
            target.find_device()
        yield from [whole] if whole.refusal else [Candidate(name, x) for x in target.precisions]


def _standing(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [x for x in candidates if not x.refusal]


def _time(
    candidates: Sequence[Candidate], steps: Mapping[str, Callable[..., object]], backbone: Backbone
) -> None:
    """They take short turns at the same frames, so that other work slows them all alike."""
    network, rng = backbone.network, np.random.default_rng(0)
    samples = (network.window_samples or 0) * SOUND_RATE // network.sample_rate
    for _ in progress(range(ROUNDS), "Timing"):
        frames = [made_up_frame(rng, samples) for _ in range(FRAMES_A_TURN)]
        standing = _standing(candidates)
        for candidate in (standing[index] for index in rng.permutation(len(standing))):
            with candidate.attempt():
                marks = [time.perf_counter()]
                for frame in frames:
                    steps[candidate.name](*frame)
                    marks.append(time.perf_counter())
                candidate.seconds.append(float(np.diff(marks).min()))


def table(candidates: Sequence[Candidate]) -> list[list[str]]:
    """Take them as `export_fastest` gives them."""
    rows, best = [["target", "precision", "a frame", "outcome"]], candidates[0]
    for x in candidates:
        if x.refusal:
            spent, outcome = "", f"{'refused' if x.precision else 'cannot run here'}: {x.refusal}"
        else:
            spent, ratio = f"{1e3 * x.frame_seconds:.1f} ms", x.frame_seconds / best.frame_seconds
            outcome = "kept" if x is best else f"passed, but takes {ratio:.2f} times as long"
        rows.append([x.target, x.precision, spent, outcome])
    return rows


def would_gain_much(folder: Path, manifest: Manifest) -> bool:
    """Judge an fp32 bundle by its size, and by this processor's instructions for int8."""
    files = [folder / manifest.files[graph.name].name for graph in manifest.network.graphs]
    is_large = sum(path.stat().st_size for path in files) >= LARGE_GRAPHS
    return is_large and bool(QUICK_INT8.search(processor()))
