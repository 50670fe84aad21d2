"""An emulated aarch64 box: Debian with systemd, a V4L2 camera, an ALSA card and no network."""

import os
import select
import shlex
import shutil
import subprocess
import time
from inspect import getsource
from pathlib import Path

from device.debian import SUITE, bootstrap, cached, call
from servers import program

PACKAGES = """alsa-utils base-files base-passwd busybox-static coreutils dash dbus grep kmod
libc-bin libnss-systemd libportaudio2 linux-image-arm64 mount python3-venv sed systemd-sysv udev
util-linux"""
PATIENCE = 1800  # seconds of this machine, which may be busy, for one command
END = "-- ended with "

# Without auto_da_alloc, ext4 does not cover up for a program that renames before it flushes.
INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t devtmpfs dev /dev
until /busybox mount -t ext4 -o noauto_da_alloc /dev/vda /root; do /busybox sleep 0.1; done
exec /busybox switch_root /root /sbin/init
"""
FILES = {
    "etc/hostname": "box\n",
    "etc/hosts": "127.0.0.1 localhost box\n",
    "etc/machine-id": "",
    "etc/nsswitch.conf": "passwd: files systemd\ngroup: files systemd\nhosts: files\n",
    "etc/modules-load.d/sensors.conf": "vivid\nsnd-aloop\n",
    "etc/modprobe.d/sensors.conf": "options vivid node_types=1 num_inputs=1\n",
    "etc/systemd/system/shell.service": """
[Service]
ExecStartPre=/sbin/ldconfig
ExecStart=/bin/sh -c 'until [ -e /dev/virtio-ports/shell ]; do sleep 1; done; \
exec sh <>/dev/virtio-ports/shell >&0 2>&0'
""",
    "etc/systemd/system/multi-user.target.d/shell.conf": "[Unit]\nWants=shell.service\n",
}


def build_system(folder):
    """The packages are only unpacked, as their scripts would need an emulator."""
    root, start = folder / "root", folder / "start"
    bootstrap(root, "--variant=extract", "--architectures=arm64", f"--include={PACKAGES}")
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name, more in {"passwd": "", "group": "render:x:105:\n"}.items():
        usual = (root / f"usr/share/base-passwd/{name}.master").read_text()
        (root / "etc" / name).write_text(usual + more)
    [version] = (root / "lib/modules").iterdir()
    call("depmod", "--basedir", root, version.name)
    (root / f"boot/vmlinuz-{version.name}").rename(folder / "kernel")

    def modules(*names):
        options = ["--dirname", root, "--set-version", version.name, "--show-depends", "--all"]
        return dict.fromkeys(
            Path(x) for x in call("modprobe", *options, *names).split() if "/" in x
        )

    for name in ("dev", "modules", "root"):
        (start / name).mkdir(parents=True)
    early = modules("virtio_pci", "virtio_blk", "virtio_console", "crc32c_generic", "ext4")
    for index, module in enumerate(early):
        shutil.copy(module, start / f"modules/{index:02}.ko")
    for module in set(version.rglob("*.ko")) - set(modules("vivid", "snd-aloop")):
        module.unlink()
    call("depmod", "--basedir", root, version.name)
    shutil.copy(root / "bin/busybox", start)
    (start / "init").write_text(INIT)
    (start / "init").chmod(0o755)
    call("sh", "-c", f"find . | {program('cpio')} -o -H newc > ../initrd", cwd=start)
    call("python3", "-m", "compileall", "-qq", "-s", root, "-p", "/", root / "usr/lib/python3.11")


class Box:
    """`files` lie in /root, on a disk that lasts from one boot to the next."""

    def __init__(self, folder, files):
        recipe = [SUITE, PACKAGES, INIT, FILES, *map(getsource, (bootstrap, build_system))]
        self.system = cached("arm-box", recipe, build_system)
        self.disk, self.console = folder / "disk", folder / "console"
        self.process = self.processor = None
        call("cp", "--archive", self.system / "root", folder)
        shutil.copytree(files, folder / "root/root", dirs_exist_ok=True)
        call("mke2fs", "-q", "-t", "ext4", "-d", folder / "root", self.disk, "2G")
        shutil.rmtree(folder / "root")

    def boot(self, processor):
        """Its clock counts instructions, so it is as fast by that clock on a busy machine."""
        options = f"""-machine virt -cpu {processor} -m 2048 -icount shift=0 -nodefaults -nic none
            -display none -serial file:{self.console} -kernel {self.system}/kernel
            -initrd {self.system}/initrd -append 'console=ttyAMA0 quiet systemd.mask=getty.target'
            -drive file={self.disk},format=raw,if=virtio,cache=unsafe -device virtio-serial-pci
            -chardev stdio,id=shell,signal=off -device virtserialport,chardev=shell,name=shell"""
        command = [program("qemu-system-aarch64"), *shlex.split(options)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.processor = processor
        self.run("systemctl is-system-running --wait || true")

    def run(self, script):
        """Run commands as root, and return what they print. All must succeed."""
        line = f"(cd /root; sh -ec {shlex.quote(script)}) </dev/null; echo {END}$?.\n"
        os.write(self.process.stdin.fileno(), line.encode())
        said, deadline = "", time.monotonic() + PATIENCE
        while not (END in said and said.endswith(".\n")):
            left = max(deadline - time.monotonic(), 0)
            is_ready = select.select([self.process.stdout], [], [], left)[0]
            more = is_ready and os.read(self.process.stdout.fileno(), 65536)
            assert more, f"no answer to {script}:\n{said}\n{self.console.read_text()[-3000:]}"
            said += more.decode(errors="replace")
        output, _, status = said.rpartition(END)
        assert status == "0.\n", f"{script} failed:\n{output}"
        return output

    def cut_power(self):
        """Whatever its kernel has not yet handed to the disk is lost."""
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = self.processor = None
