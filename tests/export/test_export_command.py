import shlex
import shutil
from pathlib import Path

import onnx
import pytest

from clips import error_line, invoke
from pgc_export.cli import export
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.cli.main import main


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def export_cav_mae(*arguments):
    return invoke(export, "--backbone", "cav-mae", *arguments)


def test_the_demo_says_what_it_is_and_the_next_command_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = export_cav_mae().stderr.splitlines()
    assert "digits demo" in lines[0]
    assert lines[1] == "10 labels, from '0' to '9'"
    assert "Parity passed" in lines[2]
    program, *arguments = shlex.split(lines[3].partition("Next: ")[2])
    assert program == "pgc"
    assert invoke(main, *arguments).exit_code == 0


def test_a_new_export_replaces_the_old_and_spares_other_files(
    demo_bundle, tiny_checkpoint, tmp_path
):
    bundle = shutil.copytree(demo_bundle, tmp_path / "bundle")
    (bundle / "site.state").write_text("learned")
    (tmp_path / "labels.csv").write_text("index,mid,display_name\n3,x,d\n1,x,b\n0,x,a\n2,x,c\n")
    export_cav_mae(
        "--checkpoint", tiny_checkpoint, "--labels", tmp_path / "labels.csv", "-o", bundle
    )
    assert Classifier(bundle).labels == ("a", "b", "c", "d")
    names = {file.name for file in Bundle(bundle).manifest.files.values()}
    assert contents(bundle).keys() == names | {"manifest.json", "site.state"}


def test_a_crash_while_publishing_leaves_the_old_bundle(
    demo_bundle, tiny_checkpoint, tmp_path, monkeypatch
):
    bundle, move = shutil.copytree(demo_bundle, tmp_path / "bundle"), Path.replace

    def crash_at_the_manifest(path, target):
        if path.name == "manifest.json":
            raise OSError("power cut")
        return move(path, target)

    monkeypatch.setattr(Path, "replace", crash_at_the_manifest)
    assert "power cut" in error_line(export_cav_mae("--checkpoint", tiny_checkpoint, "-o", bundle))
    assert len(Classifier(bundle).labels) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--checkpoint", "cut.pth"], "cut.pth is damaged"),
        (["--checkpoint", "absent.pth"], "absent.pth: No such file"),
        (["--labels", "two.txt"], "2 labels, but the model has 10"),
        (["--checkpoint", "tiny.pth", "--precision", "int8"], "--probes-only"),
        (["--samples", "broken.wav"], "cannot read broken.wav"),
    ],
)
def test_bad_input_gets_one_line_and_the_bundle_is_kept(
    demo_bundle, tiny_checkpoint, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_bundle, "bundle")
    shutil.copy(tiny_checkpoint, "tiny.pth")
    Path("cut.pth").write_bytes(tiny_checkpoint.read_bytes()[:9000])
    Path("two.txt").write_text("a\nb\n")
    Path("broken.wav").write_text("RIFF")
    result = export_cav_mae(*arguments)
    assert result.stderr.splitlines() == [error_line(result)]
    assert message in result.stderr
    assert contents(Path("bundle")) == contents(demo_bundle)


def test_a_folder_that_is_no_bundle_is_not_written_to(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    assert "not a bundle" in error_line(export_cav_mae("-o", tmp_path))
    assert contents(tmp_path) == {"manifest.json": b"{}"}


def test_graphs_are_portable_and_name_no_local_path(demo_bundle, demo_int8_bundle):
    for folder in (demo_bundle, demo_int8_bundle):
        for path in Bundle(folder).graph_paths().values():
            model = onnx.load(path)
            assert model.ir_version == 8
            assert {node.domain for node in model.graph.node} == {"", "com.microsoft"}
            assert b"pgc_models" not in path.read_bytes()
    sizes = [sum(map(len, contents(x).values())) for x in (demo_bundle, demo_int8_bundle)]
    assert sizes[1] < sizes[0] / 2
