"""Debian roots and wheels for other machines, from this machine's own mirror and index."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from manual import CHECKOUT, blocks
from servers import program, unavailable

CACHE = user_cache_path("pgc-edge-tests")  # found before the tests move the cache
SUITE, PYTHON = "bookworm", "3.11"


def call(name, *arguments, **options):
    ended = subprocess.run(
        [program(name), *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert ended.returncode == 0, ended.stdout[-3000:] + ended.stderr[-3000:]
    return ended.stdout


def documented(words):
    """Return the one block of commands in docs/devices.md that has these words."""
    [block] = [x for x in blocks(CHECKOUT / "docs/devices.md", "sh") if words in x]
    return block


def cached(name, recipe, build):
    """Return a folder that `build` fills once for each recipe. The last recipe's is removed."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (folder / "built").exists():
            for stale in CACHE.glob(f"{name}-{'?' * 12}"):
                shutil.rmtree(stale)
            folder.mkdir()
            build(folder)
            (folder / "built").touch()
    return folder


def bootstrap(target, *options):
    if os.geteuid():
        unavailable("needs root, to make a Debian system")
    listing = ["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    mirror = call("apt-get", *listing).split()[:1]
    settings = call("apt-config", "dump", "Acquire").splitlines()
    wanted = [f"--aptopt={x}" for x in settings if re.search(r"::(Check-|Proxy)", x)]
    slim = [f"--dpkgopt=path-exclude=/usr/share/{x}/*" for x in ("doc", "locale", "man")]
    call("mmdebstrap", *wanted, *slim, *options, SUITE, target, *mirror)


def gather_wheels(target, python=PYTHON, processor="aarch64"):
    """Run the documented commands. pip keeps the wheels that it finds in the cache already."""
    script = documented("pip download").replace("3.11", python).replace("aarch64", processor)
    lock = (CHECKOUT / "requirements.lock").read_text()
    kept = cached(f"wheels-{processor}-{python}", [script, lock], lambda _: None)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # uv is installed here already.
    script = re.sub(r"\bwheels\b", str(kept / "wheels"), script.replace("pip install uv\n", ""))
    with FileLock(kept / "lock"):
        for ours in kept.glob("wheels/pgc_edge-*"):
            ours.unlink()
        call("sh", "-ec", script, cwd=CHECKOUT, env=os.environ | {"PATH": path})
        return shutil.copytree(kept / "wheels", target)
