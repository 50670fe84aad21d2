import argparse
import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

from pgc_models.cav_mae import CavMae
from pgc_models.checkpoint import CheckpointError, read_checkpoint, write_checkpoint
from tiny_models import TINY, tiny_cav_mae


def saved(tmp_path, state, **options):
    torch.save(state, tmp_path / "model.pth", **options)
    return tmp_path / "model.pth"


@pytest.mark.parametrize("prefix", ["", "module."])
@pytest.mark.parametrize("zipped", [True, False])
def test_every_size_comes_from_the_shapes(tmp_path, prefix, zipped):
    size = replace(TINY, classes=7, width=128, joint_blocks=2, audio_rows=80, image_size=48)
    state = {prefix + key: x for key, x in tiny_cav_mae(size).state_dict().items()}
    path = saved(tmp_path, state, _use_new_zipfile_serialization=zipped)
    assert read_checkpoint(path).model.size == size


def test_split_attention_copies_are_ignored(tmp_path):
    state = tiny_cav_mae().state_dict()
    extra = {f"blocks_u.0.attn.{part}.weight": torch.zeros(64, 64) for part in "qkv"}
    loaded = read_checkpoint(saved(tmp_path, state | extra)).model.state_dict()
    torch.testing.assert_close(loaded, state)


def test_labels_travel_in_a_file_that_still_loads_strictly(tmp_path):
    labels = ["a, b", "é", "c", "d"]
    write_checkpoint(tmp_path / "model.pth", tiny_cav_mae(), labels, torch.float16)
    assert read_checkpoint(tmp_path / "model.pth").labels == labels
    torch.nn.ModuleDict({"module": CavMae(TINY)}).load_state_dict(
        torch.load(tmp_path / "model.pth")
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"norm_a.bias": None}, "lacks norm_a.bias"),
        ({"pos_embed_v": None}, "lacks the matrix pos_embed_v"),
        ({"surprise": torch.zeros(1)}, "unknown key surprise"),
        ({"norm.weight": torch.zeros(3)}, "wrong shape for norm.weight"),
        ({"norm.weight": torch.full((64,), torch.nan)}, "NaN"),
        ({"mlp_head.1.weight": None, "decoder_embed.weight": torch.zeros(1)}, "pre-training"),
        ({"epoch": 3}, "not a state dict"),
    ],
)
def test_an_unfit_checkpoint_is_named(tmp_path, changes, message):
    state = {k: x for k, x in (tiny_cav_mae().state_dict() | changes).items() if x is not None}
    with pytest.raises(CheckpointError, match=message):
        read_checkpoint(saved(tmp_path, state))


@pytest.mark.parametrize("kept", [0, 10, 5000, -100])
def test_a_truncated_file_is_refused(tiny_checkpoint, tmp_path, kept):
    (tmp_path / "cut.pth").write_bytes(tiny_checkpoint.read_bytes()[:kept])
    with pytest.raises(CheckpointError, match="cut short"):
        read_checkpoint(tmp_path / "cut.pth")


def test_a_changed_byte_in_the_weights_is_refused(tiny_checkpoint, tmp_path):
    content = bytearray(tiny_checkpoint.read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "flipped.pth").write_bytes(content)
    with pytest.raises(CheckpointError, match="damaged"):
        read_checkpoint(tmp_path / "flipped.pth")


def test_code_in_a_pickle_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(CheckpointError, match="holds code"):
        read_checkpoint(saved(tmp_path, {"weight": MakesAFolder()}))
    assert not (tmp_path / "made").exists()


def prefixed(state, prefix):
    return {prefix + key: x for key, x in state.items()}


def zeroed(state):
    return {key: 0 * x for key, x in state.items()}


WRAPPED = {
    "compiled": lambda x: prefixed(x, "_orig_mod."),
    "compiled and parallel": lambda x: prefixed(x, "module._orig_mod.module."),
    "compiled by the block": lambda x: {k.replace(".0.", ".0._orig_mod."): x[k] for k in x},
    "training loop": lambda x: {
        "epoch": 3,
        "best": np.float64(0.5),
        "losses": np.ones(3, "f4"),
        "args": argparse.Namespace(rate=0.1),
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
        "model_state_dict": prefixed(x, "module."),
    },
    "lightning": lambda x: {"state_dict": prefixed(x, "net.") | {"loss.weight": torch.ones(4)}},
    "beside its average": lambda x: {"model_ema": zeroed(x), "model": x},
    "any name": lambda x: {"run": {"best": prefixed(x, "audio_model.")}},
}


@pytest.mark.parametrize("wrap", WRAPPED.values(), ids=WRAPPED)
def test_a_wrapped_state_dict_gives_the_same_model(tmp_path, wrap):
    state = tiny_cav_mae().state_dict()
    loaded = read_checkpoint(saved(tmp_path, wrap(state))).model.state_dict()
    torch.testing.assert_close(loaded, state)


def test_labels_survive_wrapping(tmp_path):
    write_checkpoint(tmp_path / "a.pth", tiny_cav_mae(), list("abcd"))
    wrapped = saved(tmp_path, {"state_dict": torch.load(tmp_path / "a.pth")})
    assert read_checkpoint(wrapped).labels == list("abcd")


@pytest.mark.parametrize("name", ["model.safetensors", "model.pth"])
def test_safetensors(tmp_path, name):
    state = tiny_cav_mae().state_dict()
    save_file(prefixed(state, "_orig_mod."), tmp_path / name)
    torch.testing.assert_close(read_checkpoint(tmp_path / name).model.state_dict(), state)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(CheckpointError, match="cut short"):
        read_checkpoint(tmp_path / name)


def write_onnx(path):
    text = "<ir_version: 8> same (float[1] x) => (float[1] y) { y = Identity(x) }"
    path.write_bytes(onnx.parser.parse_model(text).SerializeToString())


def write_two_models(path):
    torch.save(dict.fromkeys(["student", "teacher"], tiny_cav_mae().state_dict()), path)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (write_onnx, "is an ONNX model; export it with --backbone onnx"),
        (lambda x: save_file({"fc.weight": torch.ones(2, 2)}, x), "another model.*timm, hf"),
        (lambda x: torch.save({"model": {"fc.weight": torch.ones(2)}}, x), "another model"),
        (lambda x: torch.jit.script(torch.nn.Linear(1, 1)).save(x), "is a TorchScript"),
        (lambda x: torch.save(torch.nn.Linear(1, 1), x), r"holds code \(torch.nn"),
        (lambda x: x.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (write_two_models, r"several models \(student, teacher\)"),
    ],
)
def test_a_sound_file_of_another_kind_is_told_what_it_is(tmp_path, write, message):
    write(tmp_path / "model")
    with pytest.raises(CheckpointError, match=message) as refusal:
        read_checkpoint(tmp_path / "model")
    assert "damaged" not in str(refusal.value)
