"""Files past the limits, bundles that reach outside themselves, and fuzzed readers."""

import json
import os
import random
import resource
import shutil
import struct
import subprocess
import wave
import zlib
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from clips import edit_manifest, write_clip
from pgc_core import InputError, PgcError
from pgc_export.prompts import prompts_by_label
from pgc_runtime import Classifier, limits
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.bundle.manifest import BundleError
from pgc_runtime.data.labels import read_labels
from pgc_runtime.media.labelled import read_clips
from servers import PGC

PICTURE = np.zeros((32, 32, 3), np.uint8)


def reseal(bundle, role, path):
    edit_manifest(bundle, lambda fields: fields["files"][role].update(sha256=sha256_of(path)))


def sparse(path, start=b""):
    path.write_bytes(start)
    os.truncate(path, 20 * 10**9)
    return path


def huge_png(path, side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6))))
    return path


def slow_wav(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 1, 0, "NONE", ""))
        file.writeframes(bytes(200_000))
    return path


def stretched_video(path):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, width=1024, height=1024)
        stream.codec_context.sample_aspect_ratio = Fraction(1000)
        frame = av.VideoFrame.from_ndarray(np.zeros((1024, 1024, 3), np.uint8), format="rgb24")
        file.mux(stream.encode(frame) + stream.encode(None))
    return path


def written(path, text):
    path.write_text(text)
    return path


def evaluate_with_labels(bundle, labels):
    listing = written(labels.with_name("clips.csv"), "path,label\na.wav,1\n")
    return ["eval", bundle, listing, "--no-html", "--labels", labels]


PAST_A_LIMIT = {
    "picture": (lambda b, x: ["run", b, huge_png(x / "a.png", 13_100)], "170 megapixels"),
    "vast picture": (lambda b, x: ["run", b, huge_png(x / "a.png", 10**6)], "170 megapixels"),
    "wide pixels": (lambda b, x: ["run", b, stretched_video(x / "a.mp4")], "170 megapixels"),
    "sample rate": (lambda b, x: ["run", b, slow_wav(x / "a.wav")], "1000 to 768000"),
    "years": (
        lambda b, x: ["run", b, write_clip(x / "a.mkv", [(0, PICTURE), (1e8, PICTURE)])],
        "31 days",
    ),
    "manifest": (lambda b, x: ["verify", sparse(b / "manifest.json").parent], "32 MB"),
    "list": (lambda b, x: ["eval", b, sparse(x / "a.json"), "--no-html"], "256 MB"),
    "label file": (lambda b, x: evaluate_with_labels(b, sparse(x / "a.txt")), "8 MB"),
    "labels": (
        lambda b, x: evaluate_with_labels(b, written(x / "a.txt", "a\n" * 3_000_000)),
        "100,000 labels",
    ),
    "long label": (
        lambda b, x: evaluate_with_labels(b, written(x / "a.txt", "a" * 10**4)),
        "1,000 characters",
    ),
    "state": (lambda b, x: ["inspect", sparse(x / "a.state", b"\xff" * 4 + bytes(4))], "a.state"),
}


@pytest.mark.parametrize(("command", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_refusal_takes_little_memory_and_work(
    copied_bundle, tmp_path, command, message
):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    ended = subprocess.run(
        [PGC, *command(copied_bundle, tmp_path)],
        capture_output=True,
        text=True,
        preexec_fn=cap,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert ended.returncode == 1
    [line] = ended.stderr.splitlines()
    assert message in line


def test_the_most_labels_are_read(tmp_path):
    rows = [f"{index},/m/{index},class {index}" for index in range(limits.MOST_LABELS)]
    path = written(tmp_path / "a.csv", "\n".join(["index,mid,display_name", *rows]))
    assert len(read_labels(path)) == limits.MOST_LABELS


@pytest.mark.parametrize("name", ["../outside", "{tmp}/outside", "..", "", "a\0b", "a\n"])
def test_a_manifest_names_only_its_own_files(copied_bundle, tmp_path, name):
    shutil.copy(Bundle(copied_bundle).path("head"), tmp_path / "outside")
    edit_manifest(
        copied_bundle, lambda x: x["files"]["head"].update(name=name.format(tmp=tmp_path))
    )
    with pytest.raises(BundleError, match=r"manifest\.json is damaged"):
        Bundle(copied_bundle)


def test_a_link_out_of_the_bundle_is_refused(copied_bundle, tmp_path):
    head = Bundle(copied_bundle).path("head")
    head.symlink_to(head.rename(tmp_path / "outside"))
    with pytest.raises(BundleError, match="is a link"):
        Bundle(copied_bundle)


def test_a_graph_with_external_data_is_refused(copied_bundle):
    path = Bundle(copied_bundle).path("joint")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    reseal(copied_bundle, "joint", path)
    with pytest.raises(BundleError, match="keeps data in another file"):
        Bundle(copied_bundle)


@pytest.mark.parametrize(
    ("role", "arrays"),
    [
        ("head", {"weight": np.zeros((10, 5), "f4"), "bias": np.zeros(10, "f4")}),
        ("head", {"weight": np.zeros(10, "f4"), "bias": np.zeros(10, "f4")}),
        ("head", {"weight": np.zeros((10, 128), "i8"), "bias": np.zeros(10, "f4")}),
        ("head", {}),
        ("probes", {"pictures": np.zeros((0, 8, 8, 3), "u1")}),
        ("probes", {"pictures": np.zeros(3, "u1")}),
    ],
)
def test_parts_that_match_their_checksums_but_not_each_other(copied_bundle, role, arrays):
    path = Bundle(copied_bundle).path(role)
    save_file(arrays, path)
    reseal(copied_bundle, role, path)
    with pytest.raises(BundleError):
        Classifier(copied_bundle)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fuzzed_manifest_is_refused_or_gives_the_same_answer(copied_bundle):
    odd = [None, True, -1, 0, 3, 10**12, 1e300, "", "fused", "pixels", "joint", [], ["audio"], {}]
    frame = {"image": PICTURE, "audio": np.ones(16_000), "sample_rate": 16_000}
    path, rng, refused = copied_bundle / "manifest.json", random.Random(0), 0
    original, expected = path.read_text(), Classifier(copied_bundle).predict(**frame).features
    for _ in range(300):
        fields = json.loads(original)
        holder, key = rng.choice([*places(fields), *places(fields["network"])])
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(odd)
        path.write_text(json.dumps(fields))
        try:
            features = Classifier(copied_bundle).predict(**frame).features
        except PgcError:
            refused += 1
            continue
        for view, row in features.items():
            np.testing.assert_array_equal(row, expected[view])
    assert 150 < refused < 300


def _descriptions(path):
    return prompts_by_label(["cat", "dog"], None, path)


@pytest.mark.parametrize(
    ("name", "read", "text"),
    [
        ("a.csv", read_labels, 'index,mid,display_name\n0,m0,"cat, big"\n1,m1,dog\n'),
        ("a.csv", read_labels, '"cat, big"\ndog\n'),
        ("a.txt", read_labels, "cat\ndog\n"),
        ("a.csv", read_clips, "image;audio;label\na.png;a.wav;cat\n;b.wav;dog\n"),
        ("a.json", read_clips, '{"data":[{"wav":"a","labels":"m","video_id":1,"video_path":"v"}]}'),
        ("a.csv", _descriptions, "label,description\ncat,a pet\n"),
        ("a.json", _descriptions, '{"cat": ["a pet"], "dog": "a friend"}'),
    ],
)
def test_a_fuzzed_list_is_read_or_refused_in_a_line(tmp_path, name, read, text):
    pieces = [bytes([x]) for x in b'\0\t\n\r",;|[]{}:\\/ 09\xff']
    pieces += [b"", b"null", b"[]", b"\\u0000", b"\xef\xbb\xbf", b"9" * 5000, b"x" * 200_000]
    path, rng, read_count = tmp_path / name, random.Random(0), 0
    for _ in range(500):
        content = bytearray(text.encode())
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(content) + 1)
            content[start : start + rng.randrange(4)] = rng.choice(pieces)
        path.write_bytes(content)
        with suppress(InputError):
            read_count += bool(read(path))
    assert 0 < read_count < 500
