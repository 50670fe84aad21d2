"""Model repositories, and the client against the real server."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from clips import demo_moments, error_line, invoke, run_lines, write_clip
from pgc_core import InputError
from pgc_models import demo
from pgc_runtime import Classifier, Frame, Model, ServerLostError, step_all
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.cli.main import main
from pgc_runtime.engines.triton import client, layout
from pgc_runtime.engines.triton.connection import Connection, Server
from pgc_runtime.engines.triton.normalising import normalising_graph
from pgc_runtime.sensors.picture import Pixels
from servers import Link, free_port, wait_for
from shared_data import shared_path
from triton_server import Triton


@pytest.fixture(scope="module")
def batched(bundle_of):
    return bundle_of("cav-mae", "fp32", "tensorrt")


def built(bundle, folder, *options):
    result = invoke(main, "build", bundle, "--triton", folder, *options)
    assert result.exit_code == 0, result.stderr
    return folder


def configs(repository, file="config.pbtxt"):
    return {
        path.relative_to(repository).parts[0].split("-", 2)[2]: text_format.Parse(
            path.read_text(), model_config_pb2.ModelConfig()
        )
        for path in repository.glob(f"*/{file}")
    }


def contents(folder):
    return {x.relative_to(folder): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def frame(index):
    moment = demo_moments()[index][0]
    return Frame(moment.image, moment.audio, 16_000)


def test_each_graph_is_batched_and_tokens_stay_inside(batched, tmp_path):
    found = configs(built(batched, tmp_path / "models"))
    steps = {name: x for name, x in found.items() if x.backend == "onnxruntime"}
    assert len(steps) == len(configs(tmp_path / "models", "configs/python.pbtxt")) == 4
    for config in steps.values():
        assert config.max_batch_size > 1
        assert config.HasField("dynamic_batching")
        graph = onnx.load(tmp_path / "models" / config.name / "1/model.onnx").graph
        # The onnxruntime backend refuses a configuration that differs from its graph.
        for declared, own in zip(
            [*config.input, *config.output], [*graph.input, *graph.output], strict=True
        ):
            sides = [x.dim_value or -1 for x in own.type.tensor_type.shape.dim]
            assert (declared.name, [-1, *declared.dims]) == (own.name, sides)
    whole = found["to-joint"]
    assert {x.name for x in whole.input} == {"pixels.bytes", "fbank"}
    assert {x.name for x in whole.output} == {"audio", "video", "fused"}


def test_a_released_bundle_has_no_batch_axis_and_is_told_so(tmp_path):
    result = invoke(main, "build", shared_path("data/released/8d41ee3/fp16"), "--triton", tmp_path)
    assert "For dynamic batching, export with --target cuda" in result.stderr
    for config in configs(tmp_path).values():
        assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
        assert {x.dims[0] for x in config.input} == {1}


@pytest.mark.parametrize("seed", range(6))
def test_bytes_become_the_same_pixels_on_the_server(seed):
    rng, colours = np.random.default_rng(seed), [1, 3][seed % 2]
    size, levels = tuple(rng.integers(1, 300, 2).tolist()), rng.uniform(0.004, 1, (2, colours))
    recipe = Pixels(size, size, False, *levels.tolist(), bgr=seed > 2)
    network = Network({"x": recipe}, [], [])
    pixels = recipe(rng.integers(256, size=(2, *size, 3), dtype=np.uint8))
    graph = normalising_graph(recipe, "sent", "x", batched=True)
    onnx.checker.check_model(onnx.load_from_string(graph), full_check=True)
    sent = layout.sent_values(network, "x", pixels)
    assert sent.nbytes == pixels.nbytes // 4
    [made] = onnxruntime.InferenceSession(graph).run(None, {"sent": sent})
    np.testing.assert_array_equal(made, pixels)


def test_bundles_share_a_repository_and_tuning_survives(batched, demo_bundle, tmp_path):
    repository = built(batched, tmp_path / "models")
    first, [tuned] = contents(repository), repository.glob("*-graph-joint/config.pbtxt")
    tuned.write_text("mine")
    built(batched, built(demo_bundle, repository))
    assert len(contents(repository)) == 2 * len(first)
    assert tuned.read_text() == "mine"
    assert first.items() <= contents(built(batched, repository, "--force")).items()
    assert list(tmp_path.iterdir()) == [repository]


@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_build_changes_nothing(batched, tmp_path, monkeypatch, exists):
    repository, rename = tmp_path / "models", Path.rename
    if exists:
        next(built(batched, repository).glob("*-normalise/config.pbtxt")).write_text("mine")
    before = contents(tmp_path)

    def failing(source, target):
        is_drafted = source.parent.name == "models" and source.parent != repository
        if target == repository or (is_drafted and source.name.endswith("to-joint")):
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    result = invoke(main, "build", batched, "--triton", repository, "--force")
    assert "No space" in error_line(result)
    assert contents(tmp_path) == before


def test_a_folder_of_other_things_is_refused(batched, tmp_path):
    (tmp_path / "photos/2024").mkdir(parents=True)
    (tmp_path / "notes").mkdir()
    (tmp_path / "file").touch()
    for place in (tmp_path, tmp_path / "file"):
        assert "new or empty" in error_line(invoke(main, "build", batched, "--triton", place))


@pytest.mark.parametrize(
    ("text", "address", "timeout"),
    [
        ("//box", "box:8001", 10),
        ("//Box:9/", "box:9", 10),
        ("//[::1]:9?timeout=2.5", "[::1]:9", 2.5),
    ],
)
def test_addresses(text, address, timeout):
    assert Server.at(text) == Server(address, timeout)


@pytest.mark.parametrize(
    "text",
    ["box:1", "//", "//:1", "//box:x", "//box:0", "//box:1/model", "//me:secret@box:1", "//[::1"]
    + [f"//box?{x}" for x in ("timeout=0", "timeout=nan", "timeout=", "wait=1")],
)
def test_bad_addresses(text):
    with pytest.raises(InputError, match="write triton://HOST:PORT") as raised:
        Server.at(text)
    assert "secret" not in str(raised.value)


def test_no_server_is_one_line_and_no_state(batched, tmp_path):
    options = ["--device", f"triton://127.0.0.1:{free_port()}", "--state", tmp_path / "state"]
    assert "cannot be reached" in error_line(invoke(main, "run", batched, demo.VIDEO, *options))
    assert not (tmp_path / "state").exists()
    assert "triton://HOST:PORT" in error_line(invoke(main, "verify", batched, "--device", "triton"))


@pytest.fixture(scope="module")
def repository(batched, tmp_path_factory):
    return built(batched, tmp_path_factory.mktemp("triton") / "models")


@pytest.fixture(scope="module")
def server(repository):
    with Triton(repository, "--cache-config=local,size=16777216") as running:
        yield running


@pytest.mark.full
def test_every_command_gives_what_the_cpu_gives(batched, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where pgc eval writes its report
    device = ["--device", server.device]
    assert "Parity passed" in invoke(main, "verify", batched, *device).stdout
    remote, local = (run_lines(batched, demo.VIDEO, *x) for x in (device, ["--device", "cpu"]))
    assert [x["label"] for x in remote] == [x["label"] for x in local]
    options = ["--frames", 5, "--streams", 3, "--format", "jsonl"]
    assert json.loads(invoke(main, "bench", batched, *device, *options).stdout)["streams"] == 3
    for index, (moment, digit) in enumerate(demo_moments()[:12]):
        (folder := tmp_path / "clips" / digit).mkdir(parents=True, exist_ok=True)
        write_clip(folder / f"{index}.mkv", [(0, moment.image)], [(0, moment.audio)])
    clips = tmp_path / "clips"
    for command in (
        ["eval", batched, clips, "--threads", 2],
        ["teach", batched, clips, "--state", tmp_path / "state"],
    ):
        result = invoke(main, *command, *device)
        assert result.exit_code == 0, result.stderr


@pytest.mark.full
def test_a_frame_is_one_small_request(batched, server, monkeypatch):
    remote, local = (Classifier(batched, device=x) for x in (server.device, "cpu"))
    requests, infer = [], Connection.infer

    def counted(self, model, inputs, outputs):
        requests.append(({name: x.dtype.name for name, x in inputs.items()}, set(outputs)))
        return infer(self, model, inputs, outputs)

    monkeypatch.setattr(Connection, "infer", counted)
    both, picture = {"pixels.bytes": "uint8", "fbank": "float32"}, {"pixels.bytes": "uint8"}
    same_sound = frame(1)._replace(image=frame(2).image)
    for given, expected in [
        (frame(1), [(both, {"audio", "video", "fused"})]),
        (same_sound, [(both, {"video", "fused"})]),
        (same_sound, []),
        (Frame(frame(3).image), [(picture, {"video"})]),
        (frame(4)._replace(image=None), [({"fbank": "float32"}, {"audio"})]),
        (frame(4), [(both, {"video", "fused"})]),
    ]:
        requests.clear()
        hits = server.statistics()["graph-audio_tower"].inference_stats.cache_hit.count
        ours, theirs = remote.features(*given), local.features(*given)
        assert requests == expected
        assert ours.keys() == theirs.keys()
        for view in ours:
            np.testing.assert_allclose(ours[view], theirs[view], atol=1e-4)
        if given is same_sound and expected:
            assert server.statistics()["graph-audio_tower"].inference_stats.cache_hit.count > hits


CLIENT = """
import sys
import numpy as np
from pgc_runtime import Classifier
bundle, device, seed = sys.argv[1:]
rng = np.random.default_rng(int(seed))
frames = [
    (rng.integers(256, size=(4, 4, 3), dtype=np.uint8), rng.uniform(-1, 1, 16_000), 16_000)
    for _ in range(40)
]
remote, local = Classifier(bundle, device=device), Classifier(bundle, device="cpu", threads=1)
print("ready", flush=True)
input()
for frame, features in zip(frames, [remote.features(*x) for x in frames]):
    for view, expected in local.features(*frame).items():
        np.testing.assert_allclose(features[view], expected, atol=1e-4)
"""


def batches_of_several(server):
    counts = server.statistics()["graph-joint"].batch_stats
    return sum(x.compute_infer.count for x in counts if x.batch_size > 1)


@pytest.mark.full
def test_several_processes_form_batches_and_each_gets_its_own_answers(batched, server):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    clients = [
        subprocess.Popen([sys.executable, "-c", CLIENT, batched, server.device, str(x)], **pipes)
        for x in range(4)
    ]
    assert [x.stdout.readline() for x in clients] == ["ready\n"] * 4
    before = batches_of_several(server)
    for process in clients:
        print(file=process.stdin, flush=True)
    assert [x.communicate(timeout=120) and x.returncode for x in clients] == [0] * 4
    assert batches_of_several(server) > before


@pytest.mark.full
def test_the_cameras_of_one_process_form_batches(batched, server):
    model, local = Model(batched, device=server.device, batch=4), Classifier(batched, device="cpu")
    cameras, before = [Classifier(model) for _ in range(4)], batches_of_several(server)
    for start in range(0, 80, 4):
        frames = [frame(start + x) for x in range(4)]
        for given, result in zip(frames, step_all(cameras, frames), strict=True):
            expected = local.features(*given)["fused"][0]
            np.testing.assert_allclose(result.features["fused"], expected, atol=1e-4)
    assert batches_of_several(server) > before


@pytest.mark.full
def test_a_stalled_server_times_out_and_teaches_nothing(batched, server):
    model = Model(batched, device=f"{server.device}?timeout=2", patience=0)
    ours, steady = Classifier(model), Classifier(model)
    for classifier in (ours, steady):
        classifier.step(*frame(0))
    server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(ServerLostError, match="no answer in 2 s"):
            ours.step(*frame(1))
    finally:
        server.process.send_signal(signal.SIGCONT)
    model.patience = 60
    for index in range(2, 6):
        np.testing.assert_array_equal(*(x.step(*frame(index)).logits for x in (ours, steady)))


@pytest.mark.full
def test_a_run_on_files_outlasts_a_restart_and_ends_after_a_long_loss(
    batched, repository, monkeypatch
):
    expected = [x["label"] for x in run_lines(batched, demo.VIDEO, "--device", "cpu")]
    infer = Connection.infer

    def run(patience, after_killing):
        calls = itertools.count()

        def interrupted(*request):
            if next(calls) == 30:
                server.stop()
                after_killing()
            return infer(*request)

        monkeypatch.setattr(Connection, "infer", interrupted)
        monkeypatch.setattr(client, "PATIENCE", patience)
        options = ["--device", server.device, "--format", "jsonl"]
        result = invoke(main, "run", batched, demo.VIDEO, *options)
        assert result.stderr.count(f"Trying again for {patience} s") == 1
        return result, [json.loads(x)["label"] for x in result.stdout.splitlines()]

    with Triton(repository) as server:
        result, labels = run(120, threading.Thread(target=server.start).start)
        assert (result.exit_code, labels) == (0, expected)
        result, labels = run(2, lambda: None)
    assert result.exit_code == 1
    assert "cannot be reached" in result.stderr.splitlines()[-1]
    assert 0 < len(labels) < len(expected)
    assert labels == expected[: len(labels)]


@pytest.mark.full
def test_a_balancer_that_leads_to_other_models_is_noticed(
    batched, bundle_of, repository, server, tmp_path
):
    """One server has other bundles, and one has other weights under this bundle's names."""
    released, pictures = shared_path("data/released/8d41ee3/int8"), bundle_of("clip", "fp32", "cpu")
    others = built(released, built(pictures, tmp_path / "others"))
    changed = shutil.copytree(repository, tmp_path / "changed")
    [path] = changed.glob("*-graph-joint/1/model.onnx")
    graph = onnx.load(path)
    weight = max(graph.graph.initializer, key=lambda x: len(x.raw_data))
    weight.raw_data = (2 * onnx.numpy_helper.to_array(weight)).tobytes()
    onnx.save(graph, path)

    with Triton(others) as other, Triton(changed, stock=True) as wrong, Link(server.port) as link:
        for bundle in (released, pictures):
            assert invoke(main, "verify", bundle, "--device", other.device).exit_code == 0
        refused = invoke(main, "verify", batched, "--device", other.device)
        assert "does not hold this bundle's graphs" in error_line(refused)

        model = Model(batched, device=f"triton://127.0.0.1:{link.port}", patience=0)
        classifier = Classifier(model)
        for index, (port, cause) in enumerate(
            [(other.port, "does not hold"), (wrong.port, "other answers .* joint graph")]
        ):
            link.target, connection = port, model.engine._link.connection()
            link.cut_near_ends()  # between two frames, so that no request fails
            wait_for(lambda connection=connection: connection.spent)
            for _ in range(2):
                with pytest.raises(ServerLostError, match=cause):
                    classifier.step(*frame(index))
            link.target = server.port
            assert classifier.step(*frame(index)).source_label == demo_moments()[index][1]


@pytest.mark.full
def test_reconnections_leak_nothing(batched, server):
    model, process = Model(batched, device=server.device), psutil.Process(os.getpid())
    classifier, before = Classifier(model), (process.num_fds(), threading.active_count())
    for index in range(12):
        model.engine._link.drop()
        classifier.step(*frame(index))
    wait_for(lambda: process.num_fds() <= before[0] + 2 and threading.active_count() <= before[1])
