"""Who gets the page's token, and what those without it can cost."""

import os
import pty
import resource
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote, quote_plus, urlsplit

import pytest
from playwright.sync_api import expect

from clips import invoke
from pgc_runtime.cli.main import main
from pgc_runtime.web.access import is_token
from servers import Serve, wait_for


@pytest.fixture
def site(site_file, film):
    return site_file('preview = 0\n[cameras.door]\nsource = "${FILM}"'), {"FILM": str(film("1"))}


def status(url, body=None, **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=20).status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_lasting_token_goes_to_a_terminal_and_to_the_command_but_not_to_a_log(site):
    path, environment = site
    storage = path.with_name("site-state")
    assert "start pgc serve first" in invoke(main, "address", storage).stderr
    with Serve(path, environment=environment) as run:
        run.says(f"pgc address {storage}")
        [address] = {invoke(main, "address", x).stdout.strip() for x in (path, storage)}
        assert status(address) == 200
        assert run.end() == 0
    token = address.split("=")[1]
    assert token not in f"{run.notes}{run.lines}"
    assert (storage / "address").stat().st_mode & 0o77 == 0

    ours, theirs = pty.openpty()
    with os.fdopen(ours) as terminal, Serve(path, environment=environment, stderr=theirs):
        os.close(theirs)
        assert token in next(line for line in terminal if "The preview is at" in line)


@pytest.mark.parametrize("token", ["a+b/c==", "a b+c", "a&b=c", "100%41", "sésame"])
def test_a_token_is_known_however_it_is_spelt(token):
    for spelt in (token, quote(token), quote_plus(token), f"{quote(token)}&count=3"):
        assert is_token(spelt.encode(), token)
    for wrong in ("", "&", token[:-1], f"{token}x", token[::-1]):
        assert not is_token(wrong.encode(), token)


def test_slow_clients_and_odd_requests_cost_the_user_nothing(page, site):
    (path, environment), token = site, "k+/é&x=="
    with (
        Serve(path, environment=environment | {"PGC_PREVIEW_TOKEN": token}) as run,
        ExitStack() as clients,
    ):
        root, own = run.address.split("?")[0], {"Authorization": f"token {quote(token)}"}
        page.goto(f"{root}?token={token}")
        expect(page.locator(".item")).to_have_count(1)

        files = Path(f"/proc/{run.process.pid}/fd")
        most = len(list(files.iterdir())) + 200
        resource.prlimit(run.process.pid, resource.RLIMIT_NOFILE, (most, most))
        # A second request that never ends used to escape the deadline of the first.
        starts = [b"", b"GET / HT", b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET / HT"]
        for index in range(300):
            client = socket.create_connection(("127.0.0.1", urlsplit(root).port), 20)
            with suppress(OSError):
                clients.enter_context(client).sendall(starts[index % 3])
        page.locator(".item").get_by_role("button", name="Teach").click()
        page.locator("#teach .choices button").first.click()
        expect(page.locator("#toast")).to_contain_text("Saved")
        wait_for(lambda: len(list(files.iterdir())) < most - 100)

        root += "api/v1/"
        nested = b"[" * 20_000 + b"]" * 20_000
        for body in (nested, b'{"other": %s}' % nested, b'{"id": "\\ud800"}', b"\xff"):
            assert status(f"{root}hold", body, **own) == 400
        for query in (f"now?shown={'[' * 9000}", f"events?last={10**30}"):
            assert status(root + query, **own) == 400
        assert status(f"{root}picture?id=%00", **own) == 404
        assert status(f"{root}now", Origin="http://[", **own) == 403
        assert status(f"{root}now", Host="[", **own) == 403
        assert run.end() == 0
    assert "Traceback" not in "".join(run.notes)
    assert "k+/" not in "".join(run.notes)
