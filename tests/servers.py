"""Real servers for the live tests, on loopback or a private socket, and `pgc run` as a process."""

import base64
import getpass
import hashlib
import http.server
import json
import os
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
from paho.mqtt import client as paho

PGC = Path(sys.executable).with_name("pgc")
HOOK = "/api/webhook/front-door?key=open+sesame"


def unavailable(reason):
    (pytest.fail if os.environ.get("PGC_NO_SKIPS") else pytest.skip)(reason)


def program(name):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(PGC.parent)])
    return shutil.which(name, path=path) or unavailable(f"needs the program {name}; see .ci/run")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return answer


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Certificate:
    """A new one with its key, for `name`. With no `authority` it signs itself."""

    def __init__(self, folder, name="DNS:camera.invalid", authority=None, has_expired=False):
        stem = f"certificate-{len(list(folder.glob('*.pem')))}"
        self.path, self.key = folder / f"{stem}.pem", folder / f"{stem}.key"

        def openssl(*arguments):
            subprocess.run([program("openssl"), *arguments], check=True, capture_output=True)

        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-keyout",
            self.key,
        ]
        names = ["-subj", f"/CN={stem}", "-addext", f"subjectAltName={name}"]
        signer = ["-CA", authority.path, "-CAkey", authority.key] if authority else []
        openssl("req", "-x509", *key, *names, *signer, "-out", self.path)
        if has_expired:
            openssl("x509", "-in", self.path, "-signkey", self.key, "-days", "0", "-out", self.path)
        digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.path.read_text()))
        self.fingerprint = f"sha256:{digest.hexdigest()}"


class Server:
    """Programs started in order, each once the one before is ready, and killed together."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def spawn(self, name, *arguments, **options):
        command = [program(name), *map(str, arguments)]
        quiet = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        self.processes.append(subprocess.Popen(command, cwd=self.folder, **quiet, **options))

    def stop(self):
        while self.processes:
            process = self.processes.pop(0)
            process.kill()
            process.wait()

    def stall(self):
        self.processes[0].send_signal(signal.SIGSTOP)

    def resume(self):
        self.processes[0].send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Broker(Server):
    def __init__(self, folder, password="hunter2", certificate=None):
        super().__init__(folder)
        self.port, self.password, self.secure = free_port(), password, ""
        self.url = f"mqtt://someone:{password}@127.0.0.1:{self.port}/site"
        if certificate:
            self.url = f"mqtts://someone:{password}@127.0.0.1:{(port := free_port())}/site"
            files = f"certfile {certificate.path}\nkeyfile {certificate.key}"
            self.secure = f"listener {port} 127.0.0.1\n{files}\n"

    def start(self):
        (self.folder / "users").unlink(missing_ok=True)
        adding = [program("mosquitto_passwd"), "-c", "-b", "users", "someone", self.password]
        subprocess.run(adding, cwd=self.folder, check=True)
        (self.folder / "broker.conf").write_text(
            f"{self.secure}listener {self.port} 127.0.0.1\n"
            f"password_file users\nuser {getpass.getuser()}\n"
        )
        self.spawn("mosquitto", "-c", "broker.conf")
        wait_for(lambda: is_listening(self.port))

    @contextmanager
    def subscribed(self):
        """Yield a growing list of (topic, payload)."""
        messages, ready = [], threading.Event()
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.username_pw_set("someone", self.password)
        client.on_connect = lambda *_: client.subscribe("#", qos=1)
        client.on_subscribe = lambda *_: ready.set()
        client.on_message = lambda _c, _d, x: messages.append((x.topic, x.payload.decode()))
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            wait_for(ready.is_set)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()


class RtspServer(Server):
    """Loops a video, sound included, to readers who know the password."""

    def __init__(self, folder, video, password="hunter2", **settings):
        super().__init__(folder)
        self.settings = {"rtspTransports": ["tcp"]} | settings
        self.port, self.video, self.password = free_port(), video, password
        self.url = f"rtsp://someone:{password}@127.0.0.1:{self.port}/camera"

    def start(self):
        rights = [{"action": "publish"}, {"action": "read"}]
        hashed = (
            "sha256:" + base64.b64encode(hashlib.sha256(self.password.encode()).digest()).decode()
        )
        settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "authInternalUsers": [{"user": "someone", "pass": hashed, "permissions": rights}],
            "paths": {"camera": {}},
        }
        (self.folder / "rtsp.yml").write_text(json.dumps(settings | self.settings))
        self.spawn("mediamtx", "rtsp.yml")
        wait_for(lambda: is_listening(self.port))
        url = self.url.replace(self.password, quote(self.password, safe=""))
        source = ["-re", "-stream_loop", -1, "-i", self.video, "-c", "copy"]
        transport = self.settings["rtspTransports"][0]
        self.spawn("ffmpeg", *source, "-f", "rtsp", "-rtsp_transport", transport, url)


class SoundServer(Server):
    """What is played into its null sink comes out of the default microphone of `environment`."""

    def __init__(self, folder):
        super().__init__(folder)
        (folder / ".asoundrc").write_text(
            "pcm.!default { type pulse }\nctl.!default { type pulse }\n"
        )
        self.environment = {
            "PULSE_SERVER": f"unix:{folder}/socket",
            "XDG_RUNTIME_DIR": str(folder),
            "HOME": str(folder),
        }

    def start(self):
        (self.folder / "socket").unlink(missing_ok=True)
        self.spawn(
            "pulseaudio",
            *("-n", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm=yes"),
            *("-L", "module-null-sink norewinds=1"),
            *("-L", f"module-native-protocol-unix socket={self.folder}/socket auth-anonymous=1"),
            env=os.environ | self.environment,
        )
        wait_for((self.folder / "socket").exists)

    def play(self, path):
        self.spawn("paplay", path, env=os.environ | self.environment)


@contextmanager
def web_server(folder, certificate=None, answer=None, port=0):
    """Serve a folder, or call `answer` with each request, and yield the URL."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        do_GET = answer or http.server.SimpleHTTPRequestHandler.do_GET
        do_POST = answer

        def log_message(self, *_):
            pass

    handler = partial(Quiet, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.path, certificate.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def receiving(folder, status=lambda request: 200, headers=(), **options):
    """Yield a webhook's URL and the growing list of its requests, each with its `body`."""
    requests = []

    def answer(request):
        request.body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        requests.append(request)
        request.send_response(status(request), request.path)  # as some echo the secret
        for header in headers:
            request.send_header(*header)
        request.end_headers()

    with web_server(folder, answer=answer, **options) as url:
        yield url + HOOK, requests


class Link:
    """Relays a port of its own to `port`, while `flowing` is set."""

    def __init__(self, port):
        self.listener, self.target = socket.create_server(("127.0.0.1", 0)), port
        self.port, self.pairs, self.flowing = self.listener.getsockname()[1], [], threading.Event()
        self.relayed = b""  # the start of it, both ways
        self.flowing.set()

    def cut_near_ends(self):
        """Break each connection, unnoticed by the server."""
        for near, _ in self.pairs[:]:
            with suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = (
                    self.listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self.target)),
                )
                self.pairs.append(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65_536)) and self.flowing.wait():
                self.relayed = (self.relayed + data)[:65_536]
                sink.sendall(data)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        for end in [self.listener, *(end for pair in self.pairs for end in pair)]:
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Run:
    """`pgc run` in JSON Lines, with what it has printed so far."""

    COMMAND = ("run", "--format", "jsonl", "--threads", "1")

    def __init__(self, *arguments, environment=None, pgc=(PGC,), **streams):
        command = [*pgc, *self.COMMAND, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | streams
        self.process = subprocess.Popen(command, env=os.environ | (environment or {}), **pipes)
        self.lines, self.notes = [], []
        self.readers = [
            threading.Thread(
                target=self.lines.extend, args=[map(json.loads, self.process.stdout or ())]
            ),
            threading.Thread(target=self.notes.extend, args=[self.process.stderr or ()]),
        ]
        for reader in self.readers:
            reader.start()

    def next_line(self, **wanted):
        start = len(self.lines)
        return wait_for(lambda: next((x for x in self.lines[start:] if x | wanted == x), None))

    def says(self, text, times=1):
        return wait_for(lambda: [x for x in self.notes if text in x][times - 1 :])[0]

    def end(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(20)
        for reader in self.readers:
            reader.join()
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end(signal.SIGKILL)
        sys.stderr.writelines(self.notes)

    @property
    def address(self):
        """A lasting token is kept out of the log, which names the folder that has it."""
        line = self.says("The preview is at")
        if "pgc address" in line:
            return Path(shlex.split(line)[-1], "address").read_text().strip()
        return line.split()[-1]

    def get(self, path, **query):
        return self._ask(f"{path}?{urlencode(query)}", None)

    def post(self, path, **body):
        return self._ask(path, json.dumps(body).encode())

    def _ask(self, path, body):
        """Make a request as the page does. A refusal is returned, as {"error": ...}."""
        root, token = self.address.split("?token=")
        request = urllib.request.Request(
            f"{root}api/v1/{path}", body, {"Authorization": f"token {token}"}
        )
        try:
            answer = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            is_json = answer.headers["Content-Type"] == "application/json"
            return json.load(answer) if is_json else answer.read()


class Serve(Run):
    """`pgc serve`."""

    COMMAND = ("serve", "--format", "jsonl")
