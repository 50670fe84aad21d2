"""The documented wheels, for the Pythons that the emulated box does not have."""

import pytest

from device.debian import call, gather_wheels


@pytest.mark.full
@pytest.mark.parametrize("python", ["3.10", "3.13"])
def test_the_wheels_are_all_that_a_device_needs(tmp_path, python):
    """pip cannot check this, as it would leave out what only the device's Python needs."""
    wheels = gather_wheels(tmp_path / "wheels", python)
    options = ["--no-index", "--find-links", wheels, "--python-version", python]
    options += ["--python-platform", "aarch64-manylinux_2_28"]
    needed = call("uv", "pip", "compile", *options, "-", input="pgc-edge[cpu,live]")
    assert "onnxruntime==" in needed
    assert ("tomli==" in needed) == (python == "3.10")
