"""The real Home Assistant, in an environment of its own that is installed once."""

import json
import subprocess
from pathlib import Path

import platformdirs

from servers import program

VERSION = "2026.12.4"
# Found on import, before the tests are given a cache of their own.
ENVIRONMENT = platformdirs.user_cache_path("pgc-edge-tests") / f"home-assistant-{VERSION}"
HOST = Path(__file__).parent / "site/home_assistant_host.py"


def installed_python():
    python, mark = ENVIRONMENT / "bin/python", ENVIRONMENT / "installed"
    if not mark.exists():
        create = [program("micromamba"), "create", "--quiet", "--yes", "--prefix", ENVIRONMENT]
        subprocess.run([*create, "--channel", "conda-forge", "python=3.14", "pip"], check=True)
        wanted = [f"homeassistant=={VERSION}", "paho-mqtt", "aiohasupervisor"]
        subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", *wanted], check=True)
        mark.touch()
    return python


class HomeAssistant:
    def __init__(self, folder, broker):
        folder.mkdir(exist_ok=True)
        login = [folder, broker.port, "someone", broker.password]
        self.command = [installed_python(), "-I", HOST, *map(str, login)]

    def entities(self):
        """By id: each one's state, name and device, and an image's bytes in hexadecimal."""
        print(file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def states(self):
        return {name: entity["state"] for name, entity in self.entities().items()}

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(self.command, **pipes)
        return self

    def __exit__(self, *_):
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()
