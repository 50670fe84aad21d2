"""MobileNetV3 from H.264 video to five results a second, against a loop on cv2.VideoCapture.

Both are whole programs on one thread. The loop decodes every frame, converts only those that it
classifies, and does not calibrate. Each VIDEO is read as a file, and then played in real time as a
camera would be, to all rivals at once. The figures are processor time, without the start.
"""

import subprocess
import sys
import time
from pathlib import Path

import click
import psutil

import material
from small_model import bundle, plain_export
from tables import heading, row
from timing import processor

HOP, SETTLING = 0.2, 4.0  # seconds
LOOP = """
import sys, time, cv2, numpy as np, onnxruntime
model, video, hop, is_live = sys.argv[1], sys.argv[2], float(sys.argv[3]), len(sys.argv) > 4
cv2.setNumThreads(1)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model, options)
mean = np.float32([0.485, 0.456, 0.406])[:, None, None]
deviation = np.float32([0.229, 0.224, 0.225])[:, None, None]
capture = cv2.VideoCapture(video, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
rate, frames, start = capture.get(cv2.CAP_PROP_FPS), 0, time.monotonic()
while capture.grab():
    if frames % round(hop * rate) == 0:
        picture = capture.retrieve()[1]
        side = round(0.875 * len(picture))
        top, left = ((x - side) // 2 for x in picture.shape[:2])
        crop = cv2.resize(picture[top : top + side, left : left + side], (224, 224))
        planes = crop[..., ::-1].transpose(2, 0, 1).astype(np.float32, order="C") / 255
        feed = {session.get_inputs()[0].name: ((planes - mean) / deviation)[None]}
        print(session.run(None, feed)[0].argmax(), flush=True)
    frames += 1
    if is_live:
        time.sleep(max(start + frames / rate - time.monotonic(), 0))
"""


def commands(video: Path, is_live: bool) -> dict[str, list[object]]:
    source = ["--camera", video] if is_live else [video]
    flags = [*source, "--hop", HOP, "--threads", 1, "--format", "jsonl"]
    pgc = Path(sys.executable).with_name("pgc")
    return {
        "The loop": [sys.executable, "-c", LOOP, plain_export(), video, HOP, *["live"] * is_live],
        **{f"Ours on `{x}`": [pgc, "run", bundle(x), *flags] for x in ("cpu", "openvino")},
    }


def started(command: list[object]) -> psutil.Popen:
    return psutil.Popen([*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def spent(process: psutil.Popen) -> float:
    return 1e3 * sum(process.cpu_times()[:2])


def on_a_file(command: list[object]) -> float:
    """Return the milliseconds for each result after the first."""
    with started(command) as process:
        marks = [spent(process) for _ in process.stdout]
    return (marks[-1] - marks[0]) / (len(marks) - 1)


def live(video: Path, seconds: float) -> dict[str, float]:
    """Return each rival's milliseconds for a result."""
    running = {name: started(x) for name, x in commands(video, is_live=True).items()}
    time.sleep(SETTLING)
    before = {name: (spent(x), x.stdout.read1(2**20)) for name, x in running.items()}
    time.sleep(seconds)
    figures = {}
    for name, process in running.items():
        results = process.stdout.read1(2**20).count(b"\n")
        figures[name] = (spent(process) - before[name][0]) / results
        print(f"{name} gave {results / seconds:.1f} results a second", file=sys.stderr)
        process.kill()
    return figures


@click.command(help=__doc__)
@click.argument("videos", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seconds", default=20.0, help="Of each live run.")
def main(videos: list[Path], seconds: float) -> None:
    print(processor())
    heading("Milliseconds a result", *commands(Path(), is_live=False))
    for video in videos or [material.video(720, 60)]:
        on_file = {name: on_a_file(x) for name, x in commands(video, is_live=False).items()}
        for way, times in ("as a file", on_file), ("live", live(video, seconds)):
            plain, *ours = times.values()
            cells = [f"{x:.1f}, {plain / x:.2f} times as fast" for x in ours]
            row(f"{video.name} {way}", [f"{plain:.1f}", *cells])


if __name__ == "__main__":
    main()
