"""All the operations of the HTTP API."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.guard import base_path
from pgc_runtime.web.history_routes import history_operations
from pgc_runtime.web.openapi import described
from pgc_runtime.web.routes import JSON, Arguments, Operation
from pgc_runtime.web.site_routes import camera_operations, example_operations, zone_operations
from pgc_runtime.web.site_views import SiteViews
from pgc_runtime.web.zone_changes import ZoneChanges


def operations_of(site: Corrections) -> list[Operation]:
    views = SiteViews(site)

    def by_key(answer: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: answer(structs.replace(x, feed=views.key_of(x.feed)))

    def description(_: Arguments) -> bytes:
        return json.dumps(described(operations, base_path(site.site.config))).encode()

    operations = [
        replace(x, answer=by_key(x.answer)) if "feed" in x.arguments.__struct_fields__ else x
        for x in (
            *camera_operations(site, views),
            *history_operations(site, views),
            *example_operations(site, views),
            *zone_operations(ZoneChanges(site)),
        )
    ]
    return [*operations, Operation("GET /openapi.json", "", Arguments, JSON, description)]
