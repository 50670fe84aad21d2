"""The webhook, against a real HTTP server."""

import base64
import io
import json
import random
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from pgc_core import InputError
from pgc_runtime.config.receiver import Receiver
from pgc_runtime.config.schema import ZoneConfig
from pgc_runtime.media import Moment
from pgc_runtime.outputs import poster
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.history import History
from pgc_runtime.outputs.poster import Poster
from pgc_runtime.outputs.webhook import Webhook
from pgc_runtime.pipeline.events import Event
from pgc_runtime.pipeline.observation import Answer, Observation
from servers import HOOK, Certificate, free_port, receiving, wait_for


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(poster, "FIRST_RETRY", 0.01)
    monkeypatch.setattr(poster, "SLOWEST_RETRY", 0.05)


def seen(kind, label, camera="door"):
    event = Event(kind, label, 0.9, 1.0, 0.5, 0.5)
    answer = Answer(ZoneConfig(watch="scene"), [label], [label], (), (1,), events=[event])
    moment = Moment(1.0, np.full((30, 40, 3), 200, np.uint8), None)
    return Observation(camera, "camera.mp4", moment, [answer], 16_000)


def test_a_start_has_its_picture_and_the_id_that_its_end_and_the_history_have(tmp_path):
    with (
        receiving(tmp_path) as (url, requests),
        closing(Webhook(Receiver.at(url), 30)) as webhook,
        closing(Archive(None, 0)) as archive,
    ):
        History(archive).observe(observation := seen("start", "Päckchen"))
        webhook.observe(observation)
        webhook.observe(seen("end", "Päckchen"))
        wait_for(lambda: len(requests) == 2)
        [stored] = archive.events(["door"], None, 9)
    assert {(x.path, x.headers["Content-Type"]) for x in requests} == {(HOOK, "application/json")}
    start, end = (json.loads(x.body) for x in requests)
    assert Image.open(io.BytesIO(base64.b64decode(start.pop("snapshot")))).size == (40, 30)
    assert start == observation.event_records()[0] | {"event_id": stored.caption.id}
    assert (end["event"], end["event_id"], end["snapshot"]) == ("end", stored.caption.id, None)


def test_a_repeat_waits_for_the_pause_and_is_left_out_if_it_ends_in_it(tmp_path, monkeypatch):
    def posted():
        return [" ".join(map(json.loads(x.body).get, ["event", "label", "camera"])) for x in got]

    with receiving(tmp_path) as (url, got), closing(Webhook(Receiver.at(url), 100)) as webhook:
        for kind in ["start", "end"] * 3 + ["start"]:
            webhook.observe(seen(kind, "cat"))
        webhook.observe(seen("start", "dog"))
        webhook.observe(seen("start", "cat", "yard"))
        wait_for(lambda: len(got) == 4)
        assert posted() == ["start cat door", "end cat door", "start dog door", "start cat yard"]
        monkeypatch.setattr(time, "monotonic", lambda clock=time.monotonic: clock() + 101)
        webhook.review([])
        webhook.observe(seen("end", "cat"))
        wait_for(lambda: len(got) == 6)
        assert posted()[4:] == ["start cat door", "end cat door"]


def test_a_dead_receiver_is_reported_once_and_then_gets_the_newest_in_order(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(poster, "MOST_BYTES", 20)
    port = free_port()
    with closing(Poster(Receiver.at(f"http://127.0.0.1:{port}{HOOK}"))) as sender:
        sender.post(b"00")
        wait_for(lambda: caplog.messages)
        for number in range(1, 30):
            sender.post(b"%02d" % number)
            time.sleep(0.005)
        with receiving(tmp_path, port=port) as (_, requests):
            wait_for(lambda: "works again" in caplog.text)
    assert [int(x.body) for x in requests][-10:] == list(range(20, 30))
    assert [
        x.removeprefix(f"The webhook http://127.0.0.1:{port}/*** ") for x in caplog.messages
    ] == [
        "cannot be reached (Connection refused); retrying",
        "is too far behind; the oldest events are dropped",
        "works again; 20 event(s) were lost",
    ]


def test_an_event_is_given_up_once_it_is_old(caplog, monkeypatch):
    monkeypatch.setattr(poster, "OLDEST", 0.1)
    with closing(Poster(Receiver.at(f"http://127.0.0.1:{free_port()}"))) as sender:
        sender.post(b"1")
        wait_for(lambda: "dropped" in caplog.text)


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (307, 1), (302, 1), (500, 4), (503, 7)])
def test_a_refusal_is_retried_only_if_it_may_pass(tmp_path, caplog, status, tries):
    def refuse_the_first(request):
        return status if request.body == b"1" and len(requests) < 7 else 204

    with (
        receiving(tmp_path) as (elsewhere, redirected),
        receiving(tmp_path, refuse_the_first, [("Location", elsewhere)]) as (url, requests),
        closing(Poster(Receiver.at(url))) as sender,
    ):
        sender.post(b"1")
        sender.post(b"2")
        wait_for(lambda: requests and requests[-1].body == b"2" and "works again" in caplog.text)
    assert ([x.body for x in requests], redirected) == ([b"1"] * tries + [b"2"], [])
    assert caplog.text.count(f"answers {status}") == 1
    assert "front-door" not in caplog.text


def test_a_silent_receiver_holds_up_neither_events_nor_the_stop(tmp_path, caplog):
    released = threading.Event()
    with receiving(tmp_path, lambda _: released.wait(60) and 200) as (url, requests):
        sender, began = Poster(Receiver.at(url)), time.monotonic()
        for _ in range(5):
            sender.post(b"1")
        sender.close()
        assert time.monotonic() - began < poster.TIMEOUT / 2
        released.set()
    assert len(requests) <= 1
    assert "5 event(s) may not have reached" in caplog.text


@pytest.mark.parametrize(("typed", "meant"), [("p@ss/w", "p@ss/w"), ("a%41", "aA"), ("a%41",) * 2])
def test_a_password_is_sent_as_it_was_meant(tmp_path, caplog, typed, meant):
    wanted = "Basic " + base64.b64encode(f"me:{meant}".encode()).decode()
    with (
        receiving(tmp_path, lambda x: 200 if x.headers["Authorization"] == wanted else 401) as pair,
        closing(Poster(Receiver.at(pair[0].replace("//", f"//me:{typed}@")))) as sender,
    ):
        sender.post(b"1")
        wait_for(lambda: wanted in [x.headers["Authorization"] for x in pair[1]])
    assert typed not in caplog.text


def test_nothing_is_sent_to_a_certificate_that_is_not_trusted(tmp_path, caplog):
    certificate = Certificate(tmp_path)
    with receiving(tmp_path, certificate=certificate) as (url, requests):
        with closing(Poster(Receiver.at(url))) as sender:
            sender.post(b"secret")
            wait_for(lambda: f"--webhook-certificate {certificate.fingerprint}" in caplog.text)
        with closing(Poster(Receiver.at(url), certificate.fingerprint)) as sender:
            sender.post(b"trusted")
            wait_for(lambda: requests)
    assert [(x.body, x.headers["Host"]) for x in requests] == [(b"trusted", url.split("/")[2])]
    with pytest.raises(InputError, match="https://"):
        Poster(Receiver.at("http://127.0.0.1:1/"), certificate.fingerprint)


def test_any_address_is_taken_or_refused_and_its_path_is_never_shown():
    rng, taken = random.Random(0), 0
    for _ in range(500):
        scheme = rng.choice(["http://", "HTTPS://", "http:", "mqtt://", "", "http://me:x@y@"])
        host = rng.choice(["127.0.0.1", "[::1]:8123", "localhost:x", "", "localhost:99999", "a b"])
        path = "".join(rng.choices(["/", "?", "#", " ", "ü", "%", "=", "\n", "sesame"], k=5))
        try:
            receiver = Receiver.at(f"{scheme}{host}/sesame{path}")
        except InputError as error:
            shown = str(error)
        else:
            shown, taken = repr(receiver), taken + 1
            assert all("!" <= x <= "~" for x in receiver.path)
        assert "sesame" not in shown
    assert taken > 50
