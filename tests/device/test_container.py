"""The image, built and run by Buildah on a base of our own, as compose.yaml would run it."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from device.debian import SUITE, bootstrap, cached, call, documented, gather_wheels
from manual import CHECKOUT, blocks
from pgc_models import demo
from servers import program, wait_for

pytestmark = pytest.mark.full

BASE = ["--variant=minbase", "--include=mosquitto,mosquitto-clients"]  # it is the broker's too
PATIENCE = 300


def composed(folder):
    """Return the services, as Docker Compose reads them."""
    return json.loads(call("docker-compose", "config", "--format=json", cwd=folder))["services"]


@pytest.fixture
def project(tmp_path, demo_bundle):
    """A checkout's Compose file, prepared as the manual says, with a recording for its camera."""
    shutil.copy(CHECKOUT / "compose.yaml", tmp_path)
    shutil.copytree(demo_bundle, tmp_path / "site/bundle")
    shutil.copy(demo.VIDEO, tmp_path / "site/door.mp4")
    [site] = blocks(CHECKOUT / "docs/devices.md", "toml")
    (tmp_path / "site/site.toml").write_text(site.partition("source")[0] + 'source = "door.mp4"')
    call("sh", "-ec", documented("compose up").partition("docker")[0], cwd=tmp_path)
    return tmp_path


def test_compose_opens_nothing_unasked_and_needs_a_password(project):
    def listeners():
        return [port["host_ip"] for x in composed(project).values() for port in x["ports"]]

    assert listeners() == ["127.0.0.1"] * 2
    for service in composed(project).values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
    (project / ".env").write_text("MQTT_PASSWORD=x\nLISTEN=0.0.0.0")
    assert listeners() == ["0.0.0.0"] * 2
    (project / ".env").write_text("")
    with pytest.raises(AssertionError, match=r"MQTT_PASSWORD.*set it in \.env"):
        composed(project)


@pytest.fixture
def buildah(tmp_path_factory):
    """The command, with a store of its own that holds the images `base` and `pgc`."""
    folder, machine = tmp_path_factory.mktemp("images"), os.uname().machine
    store = ["--storage-driver=vfs", f"--root={folder}/store", f"--runroot={folder}/run"]
    base = cached("container-base", [SUITE, BASE], lambda x: bootstrap(x / "base.tar", *BASE))
    # pip takes what this machine's own index gave, and so needs none of its settings.
    wheels = gather_wheels(folder / "wheels", processor=machine)
    call("pip", "download", "--dest", wheels, "hatchling")
    (folder / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /mnt")
    mounts = [f"--volume={wheels}:/mnt:ro", f"--volume={folder}/pip.conf:/etc/pip.conf:ro"]
    empty = call("buildah", *store, "from", "scratch").strip()
    call("buildah", *store, "add", empty, base / "base.tar", "/")
    call("buildah", *store, "config", "--env=PATH=/usr/sbin:/usr/bin", empty)
    call("buildah", *store, "commit", "--rm", empty, "base")
    options = ["--isolation=chroot", "--format=docker", "--pull-never", "--tag=pgc", *mounts]
    call("buildah", *store, "bud", *options, "--build-arg=BASE=localhost/base", CHECKOUT)
    yield ["buildah", *store]
    shutil.rmtree(folder)


@pytest.fixture
def network():
    """The words that run a command in a network that has only its own loopback."""
    command = ["unshare", "--net", "sh", "-c", f"{program('ip')} link set lo up && echo && cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


def test_the_image_serves_a_site_beside_its_broker(project, buildah, network):
    services = composed(project)
    image = json.loads(call(*buildah, "inspect", "--type=image", "pgc"))["Docker"]["config"]
    containers = {"pgc": "pgc", "broker": "base"}
    containers = {
        x: call(*buildah, "from", "--pull-never", y).strip() for x, y in containers.items()
    }
    for container in containers.values():
        root = Path(call(*buildah, "mount", container).strip())
        # Each `buildah run` removes the mount points that it made, from under the others.
        (root / "etc/hosts").write_text("127.0.0.1 localhost broker\n")
        (root / "etc/pgc").mkdir()

    def inside(name, *command):
        service = services[name]
        options = [f"--env={x}={y}" for x, y in service["environment"].items()]
        options += [f"--user={service['user']}"] if "user" in service else []
        binds = [x for x in service.get("volumes", []) if x["type"] == "bind"]
        options += [f"--volume={x['source']}:{x['target']}:ro" for x in binds]
        options += ["--isolation=chroot", "--no-hosts", "--cap-drop=ALL", containers[name], "--"]
        return [*network, *buildah, "run", *options, *command]

    def succeeds(*command):
        return not subprocess.run(inside(*command), capture_output=True).returncode

    def start(name, *command):
        """Buildah hands on no signal, so the process notes its id."""
        noting = ["sh", "-c", 'echo $$ > /tmp/pid; exec "$@"', "sh"]
        process = running.enter_context(subprocess.Popen(inside(name, *noting, *command)))
        running.callback(lambda: process.poll() is None and signal(name, "KILL"))
        return process

    def signal(name, kind):
        assert succeeds(name, "sh", "-c", f"kill -{kind} $(cat /tmp/pid)")

    # Buildah's own volumes stand in for the named ones.
    named = {x["target"] for x in services["pgc"]["volumes"] if x["type"] == "volume"}
    assert named == image["Volumes"].keys()
    _, *health_check = image["Healthcheck"]["Test"]
    listen = ["mosquitto_sub", "-h", "broker", "-t", "pgc/events", "-C", "1", "-W", str(PATIENCE)]
    login = ["-u", "pgc", "-P", services["broker"]["environment"]["MQTT_PASSWORD"]]

    assert not succeeds("pgc", *health_check)
    with ExitStack() as running:
        start("broker", *(x.replace("$$", "$") for x in services["broker"]["entrypoint"]))
        site = start("pgc", *image["Entrypoint"], *image["Cmd"])
        wait_for(lambda: site.poll() is not None or succeeds("pgc", *health_check), PATIENCE)
        assert site.poll() is None
        assert json.loads(call(*inside("broker", *listen, *login)))["camera"] == "door"
        with pytest.raises(AssertionError, match="not authorised"):
            call(*inside("broker", *listen))
        assert ":8080/?token=" in call(*inside("pgc", "pgc", "address", "/var/lib/pgc"))
        signal("pgc", "TERM")
        assert site.wait(PATIENCE) == 0
    assert call(*inside("pgc", "stat", "--format=%u", "/var/lib/pgc/door.state")) == "10001\n"
    assert "10 classes" in call(*inside("pgc", "pgc", "inspect", "/var/lib/pgc/door.state"))
