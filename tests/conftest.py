import shutil
import signal
from functools import cache

import pytest
import torch
from huggingface_hub import constants

from pgc_export.backbones import cav_mae
from pgc_export.exporter import export_bundle
from pgc_export.registry import load_backbone
from tiny_models import (
    LABELS,
    tiny_cav_mae,
    write_plain_checkpoint,
    write_tiny_clap,
    write_tiny_hf,
    write_tiny_timm,
    write_tiny_zero_shot,
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)  # downloaded models stay where they are
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def hangups_are_heard():
    """Under nohup, the programs that tests start would rightly ignore SIGHUP too."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    @cache
    def write(kind):
        folder, (library, _, name) = tmp_path_factory.mktemp(kind), kind.partition("-")
        if library == "clap":
            return write_tiny_clap(folder, fusion=name == "fused")
        if name:
            return {"hf": write_tiny_hf, "timm": write_tiny_timm}[library](folder, name)
        return write_tiny_zero_shot(folder, kind)

    return write


@pytest.fixture(scope="session")
def backbone_of(folder_of):
    """The demo for cav-mae, and small random models for clip, siglip, clap, hf-* and timm-*."""

    @cache
    def load(kind):
        if kind == "cav-mae":
            return cav_mae.load(None, None)
        folder = folder_of(kind)
        (folder / "labels.txt").write_text("\n".join(LABELS))
        return load_backbone(None, str(folder), folder / "labels.txt")

    return load


@pytest.fixture(scope="session")
def bundle_of(backbone_of, tmp_path_factory):
    """Exports each bundle once. The two GPU targets get the same graphs, so one serves both."""

    @cache
    def export(kind, precision, target):
        folder, backbone = tmp_path_factory.mktemp(f"{kind}-{precision}"), backbone_of(kind)
        samples = backbone.example if precision == "int8" else None
        export_bundle(backbone, folder, precision, samples, target)
        return folder

    return export


@pytest.fixture(scope="session")
def demo_backbone(backbone_of):
    return backbone_of("cav-mae")


@pytest.fixture(scope="session")
def demo_bundle(bundle_of):
    return bundle_of("cav-mae", "fp32", "cpu")


@pytest.fixture
def copied_bundle(demo_bundle, tmp_path):
    return shutil.copytree(demo_bundle, tmp_path / "bundle")


@pytest.fixture(scope="session")
def demo_int8_bundle(bundle_of):
    return bundle_of("cav-mae", "int8", "cpu")


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    return write_plain_checkpoint(tmp_path_factory.mktemp("tiny") / "tiny.pth", tiny_cav_mae())
