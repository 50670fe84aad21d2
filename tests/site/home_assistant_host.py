"""Run by Home Assistant's own Python: FOLDER PORT USER PASSWORD.

It joins the broker, and for each line on standard input prints its entities as JSON.
"""

import asyncio
import json
import sys
from pathlib import Path

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.helpers import device_registry, entity_registry


async def started(folder, port, user, password):
    Path(folder, "configuration.yaml").touch()
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # Taken as loaded, or they would listen on every interface.
    hass.config.components.update(["http", "file_upload"])
    hass.http = type("NoServer", (), {"register_view": lambda *_: None})()
    await hass.async_start()
    if entries := hass.config_entries.async_entries("mqtt"):
        await hass.config_entries.async_setup(entries[0].entry_id)
        return hass
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    answers = {"broker": "127.0.0.1", "port": int(port), "username": user, "password": password}
    answers["other_settings"] = {"set_ca_cert": "off", "set_client_cert": False}
    flow = await hass.config_entries.flow.async_configure(flow["flow_id"], answers)
    assert flow["type"] == "create_entry", flow
    return hass


async def entities(hass):
    found, devices = {}, device_registry.async_get(hass)
    for entry in list(entity_registry.async_get(hass).entities.values()):
        state = hass.states.get(entry.entity_id)
        found[entry.entity_id] = shown = {
            "state": state and state.state,
            "name": state and state.name,
            "device": devices.async_get(entry.device_id).name,
        }
        if entry.domain == "image" and (image := hass.data["image"].get_entity(entry.entity_id)):
            shown["image"] = (await image.async_image() or b"").hex()
    return found


async def main():
    hass = await started(*sys.argv[1:])
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await entities(hass)), flush=True)
    await hass.async_stop()


asyncio.run(main())
