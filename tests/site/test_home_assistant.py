"""Discovery, with a real broker and the real Home Assistant."""

import base64
import io
import json
import signal

import pytest
from PIL import Image

from home_assistant import HomeAssistant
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
