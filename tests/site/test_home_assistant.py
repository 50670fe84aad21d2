"""Discovery, with a real broker and the real Home Assistant."""

import base64
import io
import json
import signal
import time
from contextlib import ExitStack, closing

import pytest
from PIL import Image

from home_assistant import HomeAssistant
from pgc_core import Example
from pgc_runtime import Classifier
from pgc_runtime.capture.health import Health
from pgc_runtime.config import addresses
from pgc_runtime.config.names import digest
from pgc_runtime.config.schema import CameraConfig, SiteConfig, ZoneConfig
from pgc_runtime.config.storage import Storage
from pgc_runtime.outputs import home_assistant
from pgc_runtime.outputs.claims import Claims
from pgc_runtime.outputs.connection import Connection
from pgc_runtime.pipeline.observation import Answer, Observation, Report
from servers import Broker, Run, Serve, wait_for

TEMPLATE = "{{ 6 * 7 }}/#+"


def text_of(broker, **sources):
    tables = [f'[cameras.{name}]\nsource = "{path}"\n' for name, path in sources.items()]
    return f'preview = 0\nonly = [1, 2]\nmqtt = "{broker.url}"\n{"".join(tables)}'


def descriptions(messages):
    found = [json.loads(x) for topic, x in dict(messages).items() if x and topic.endswith("config")]
    return {f"{x['device']['name']}: {x['name']}": x for x in found}


def test_all_is_retained_again_after_the_broker_forgets_and_what_has_gone_is_cleared(
    site_file, film, tmp_path
):
    kinds = ["Label", "1", "2", "Last event", "Camera"]
    with Broker(tmp_path) as broker:
        with Serve(site_file(text_of(broker, door=film("1"), yard=film("2")))) as run:
            wait_for(lambda: len(run.lines) == 2)
            broker.stop()
            broker.start()
            with broker.subscribed() as messages:
                wait_for(lambda: len(descriptions(messages)) == 2 * len(kinds))
            with broker.subscribed() as messages:  # which now gets only what was retained
                wait_for(lambda: len(descriptions(messages)) == 2 * len(kinds))
                wait_for(lambda: dict(messages).get("site/yard/camera") == "up")
            found, said = descriptions(messages), dict(messages)
            states = [
                said[found[f"door: {x}"]["state_topic"]] for x in ("Label", "1", "2", "Camera")
            ]
            assert states == ["1", "ON", "OFF", "up"]
            assert Image.open(io.BytesIO(base64.b64decode(said["site/yard/snapshot"]))).width == 64
        with broker.subscribed() as messages, Serve(site_file(text_of(broker, door=film("1")))):
            wait_for(lambda: dict(messages).get("site/yard/snapshot") == "")
            wait_for(lambda: set(descriptions(messages)) == {f"door: {x}" for x in kinds})
            assert not [topic for topic, x in messages if "door" in topic and not x]


def test_no_discovery_sends_no_picture(demo_bundle, film, tmp_path):
    with Broker(tmp_path) as broker, broker.subscribed() as messages:
        with Run(demo_bundle, "--camera", film("1"), "--mqtt", broker.url, "--no-discovery"):
            wait_for(lambda: "site/events" in dict(messages))
        names = ("events", "health", "camera", "availability")
        assert set(dict(messages)) <= {f"site/{x}" for x in names}


def retained(broker):
    with broker.subscribed() as messages:
        time.sleep(0.2)
        return dict(messages)


def is_available(entity, said):
    return all(said.get(x["topic"]) == "online" for x in entity["availability"])


def test_a_second_box_with_the_same_file_leaves_the_first_alone(site_file, film, tmp_path):
    def labels():
        said = dict(messages)
        found = [json.loads(y) for x, y in said.items() if "/sensor/" in x]
        return {x["unique_id"]: said[x["state_topic"]] for x in found if is_available(x, said)}

    def box(name, **sources):
        (tmp_path / name).mkdir(exist_ok=True)
        return Serve(site_file(text_of(broker, **sources)).rename(tmp_path / name / "site.toml"))

    with Broker(tmp_path) as broker, broker.subscribed() as messages:
        with box("a", hall=film("1"), yard=film("1")) as first:
            firsts = wait_for(lambda: len(labels()) == 2 and labels())
            with box("b", hall=film("2")):
                both = wait_for(lambda: len(labels()) == 3 and labels())
                assert sorted(both.values()) == ["1", "1", "2"]
                first.end(signal.SIGKILL)
                seconds = dict(both.items() - firsts.items())
                wait_for(lambda: labels() == seconds)
        assert all(payload for _, payload in messages)
    # The broker has forgotten all, and the second box is the first to come back.
    with broker, broker.subscribed() as messages, box("b", hall=film("2")):
        assert wait_for(labels) == seconds


def test_two_boxes_that_both_had_a_name_settle_on_the_first(tmp_path):
    def box(name):
        storage = stack.enter_context(closing(Storage(tmp_path / name, "")))
        connection = stack.enter_context(closing(Connection(addresses.Broker.at(broker.url), name)))
        claims = Claims(connection, storage, is_site=True)
        assert claims.settle(["hall"], lambda _: False) == {"hall"}
        claims.announce("homeassistant")
        connection.set_available(True)
        return claims

    def held(claims):
        claims.listen()
        return claims.settle(["hall"], lambda _: False)

    with Broker(tmp_path) as broker, ExitStack() as stack:
        first, second = box("a"), box("b")
        wait_for(lambda: not held(second))
        assert held(first) == {"hall"}
        # Both stop at once, so each has yet to hear of the other's end.
        for claims in (first, second):
            claims._connection.retain(claims.flag, "offline")
        with broker.subscribed() as messages:
            stack.close()
            wait_for(lambda: dict(messages)["site/availability"] == "offline")


def test_ids_from_before_claims_stay_and_all_goes_without_discovery(site_file, film, tmp_path):
    (tmp_path / "site-state").mkdir()
    (tmp_path / "site-state/token").write_text("0" * 32)
    node = f"pgc_{digest('site', 'hall')}"
    place = f"homeassistant/sensor/{node}/{digest('site/hall/label')}/config"
    older = json.dumps({"state_topic": "site/hall/label", "availability": []})
    with Broker(tmp_path) as broker:
        with closing(Connection(addresses.Broker.at(broker.url))) as connection:
            connection.retain(place, older)
            connection.set_available(True)
            wait_for(lambda: place in retained(broker))
        text = text_of(broker, hall=film("1"))
        with Serve(site_file(text)):
            wait_for(lambda: "site/hall/snapshot" in retained(broker))
            wait_for(lambda: retained(broker)[place] != older)
        with Serve(site_file(f"discovery = false\n{text}")):
            wait_for(lambda: set(retained(broker)) == {"site/availability", "site/hall/camera"})


def test_one_label_too_many_takes_no_entity_away(tmp_path):
    def names(watched, active=(), taught=()):
        examples = [Example(0, x, None) for x in taught]
        answer = Answer(ZoneConfig(watch="scene"), watched, watched, examples, (), active=active)
        output.observe(Observation("hall", "", None, [answer], 1))
        output.review([Report("hall", "", ["microphone"], Health())])
        return {x["name"] for x in descriptions(connection.retained).values()}

    def started():
        connection = Connection(addresses.Broker.at(broker.url))
        config = SiteConfig(cameras=(CameraConfig(name="hall", source="0", place="site.toml"),))
        output = home_assistant.HomeAssistant(connection, config, Storage(None, ""))
        connection.set_available(True)
        wait_for(lambda: connection.is_caught_up)
        return connection, output

    labels, others = [str(x) for x in range(53)], {"Label", "Microphone"}
    with Broker(tmp_path) as broker:
        connection, output = started()
        assert names([*labels[:50], "nothing"]) == {*labels[:50], *others}
        assert names(labels, taught=["50"]) == {*labels[:51], *others}
        assert names(labels, active=["51"]) == {*labels[:52], *others}
        connection.close()
        connection, output = started()
        assert names(labels) == {*labels[:52], *others}
        connection.close()


@pytest.mark.full
def test_cameras_appear_and_are_right_after_a_restart_of_either_side(site_file, film, tmp_path):
    def shows(**wanted):
        wanted = {name.replace("__", "."): state for name, state in wanted.items()}
        wait_for(lambda: wanted.items() <= home.states().items(), 60)

    usual = {
        "sensor__yard_label": "2",
        "binary_sensor__yard_1": "off",
        "binary_sensor__yard_2": "on",
        "binary_sensor__yard_camera": "on",
        "binary_sensor__door_microphone": "on",
        "binary_sensor__lost_camera": "off",
        "binary_sensor__lost_1": "unavailable",
    }
    with Broker(tmp_path) as broker:
        home, cameras = HomeAssistant(tmp_path / "home", broker), {"yard": film("2")}
        text = text_of(broker, **cameras, door=film("1", is_heard=True), lost="/dev/video99")
        with Serve(site_file(text)) as run:
            with home:
                shows(**usual)
                found = home.entities()
                assert {x["device"] for x in found.values()} == {"yard", "door", "lost"}
                assert Image.open(
                    io.BytesIO(bytes.fromhex(found["image.yard_last_event"]["image"]))
                )
                run.post("draw", feed="yard", name="step", region=[0, 0, 1, 1])
                shows(binary_sensor__yard_step_2="on")
                frame = run.post("hold-live", feed="yard/step")["id"]
                run.post("teach", id=frame, label=TEMPLATE)
                taught = {"binary_sensor__yard_step_6_7": "on", "sensor__yard_step_label": TEMPLATE}
                shows(**taught, binary_sensor__yard_step_2="off")
            with home:
                shows(**usual, **taught)
                run.end(signal.SIGKILL)
                wait_for(lambda: set(home.states().values()) == {"unavailable"})
        with home, Serve(site_file(text)) as run:
            shows(**usual, **taught)
            run.post("erase", feed="yard/step")
            wait_for(lambda: set(home.states()) == set(found))
            assert run.end() == 0
            with Serve(site_file(text_of(broker, **cameras))):
                wait_for(lambda: {x["device"] for x in home.entities().values()} == {"yard"})


@pytest.mark.full
def test_a_class_named_none_is_not_unknown(site_file, demo_bundle, digits, film, tmp_path):
    with Classifier(demo_bundle, state=tmp_path / "site-state/hall.state") as classifier:
        classifier.teach("None", image=digits["1"].image[::2, ::2])
    with (
        Broker(tmp_path) as broker,
        Serve(site_file(text_of(broker, hall=film("1"), yard=film("2")))),
        HomeAssistant(tmp_path / "home", broker) as home,
    ):
        wanted = {"sensor.hall_label": "None (label)", "sensor.yard_label": "2"}
        wait_for(lambda: wanted.items() <= home.states().items(), 60)
