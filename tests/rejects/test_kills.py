"""Bad rows of every kind arrive while runs are killed. Sink and rejects together end up with each input row once."""

import json
import os
import re
import time
from itertools import count
from random import Random

import pytest
from openpyxl import Workbook

from tests.rejects.support import quarantine
from tests.support.api import ApiServer
from tests.support.stores import open_store

KILLS = int(os.environ.get("KILLS", "2"))
GROWTH = 1 if KILLS > 4 else 2
"""A short run of the test tries only some steps of the commits, further and further apart."""
TYPES = {"id": "VARCHAR", "amount": "BIGINT", "day": "BIGINT"}
FAULTS = {
    "csv": ("long", "short", "misfit"),
    "jsonl": ("cut", "no object", "misfit"),
    "xlsx": ("long", "misfit"),
    "api": ("no object", "misfit"),
}


class Partner:
    """Delivers a day's rows as a file, or adds them to an endpoint. Each has an id, and a twin shares its row's."""

    def __init__(self, project, kind: str, server: ApiServer) -> None:
        self.folder, self.kind, self.random = project.root / "inbox/orders", kind, Random(kind)
        self.good, self.bad, self.items, self.days = [], [], [], count(1)
        self.folder.mkdir(parents=True)
        server.routes["/orders"] = self._page

    def deliver(self) -> None:
        day, rows = next(self.days), []
        faults = [*FAULTS[self.kind], "negative", *[None] * 8]
        for number, fault in enumerate([None, *self.random.sample(faults, len(faults))]):
            name, copies = f"r{day}x{number}", self.random.choice([1, 1, 2])
            (self.bad if fault else self.good).extend([name] * copies)
            cells = [name, {"misfit": "many", "negative": -1}.get(fault, 5), day]
            rows += [(fault, {"long": [*cells, "more"], "short": cells[:2]}.get(fault, cells))] * copies
        objects = [cells[0] if fault == "no object" else dict(zip(TYPES, cells, strict=False)) for fault, cells in rows]
        path = self.folder / f"{day}.{self.kind}"
        if self.kind == "csv":
            path.write_text("".join(",".join(map(str, cells)) + "\n" for _, cells in [(None, TYPES), *rows]))
        elif self.kind == "jsonl":
            lines = (
                json.dumps(row)[: -3 if fault == "cut" else None] for (fault, _), row in zip(rows, objects, strict=True)
            )
            path.write_text("\n".join(lines))
        elif self.kind == "xlsx":
            book = Workbook()
            for cells in (list(TYPES), *(cells for _, cells in rows)):
                book.active.append(cells)
            book.save(path)
        else:
            self.items += [(day, row) for row in objects]

    def _page(self, request) -> list:
        rows = [row for day, row in self.items if day >= int(request.params.get("since", 0))]
        return rows[int(request.params["offset"]) :][:10]


@pytest.mark.parametrize(
    ("kind", "watermark", "sink", "rejects"),
    [
        ("csv", "__file_modification_time", "parquet", "postgres"),
        ("jsonl", "day", "duckdb", "duckdb"),
        ("xlsx", "__file_modification_time", "sqlite", "delta"),
        ("api", "day", "postgres", "parquet"),
    ],
)
def test_each_row_is_once_in_the_sink_or_once_in_the_rejects(kind, watermark, sink, rejects, project, killer, request):
    stores = {name: open_store(name, project.root, request.getfixturevalue) for name in (sink, rejects)}
    with ApiServer() as server:
        partner, to = Partner(project, kind, server), {"catalog": rejects, "table": "rejects"}
        endpoint = {"path": "orders", "schema": TYPES, "watermark_params": {"day": "since"}}
        endpoints = {"orders": endpoint | {"pagination": {"strategy": "offset"}}}
        files = {"type": "filesystem", "path": "inbox", "types": TYPES}
        inbox = {"type": "rest_api", "base_url": server.url, "endpoints": endpoints} if kind == "api" else files
        project.catalog(inbox=inbox, **{name: store.catalog for name, store in stores.items()})
        project.source("orders", "inbox", watermark_columns=[watermark], on_bad_row=to, quality=quarantine(**to))
        project.sink("copy", "orders", sink)
        for step in (max(number, GROWTH**number) for number in count(1)):
            partner.deliver()
            started = time.monotonic()
            if (outcome := killer.run(project.root, at_step=step)) != ["killed"]:
                assert outcome == ["done"] and step > 1
                break
        usual, kills = time.monotonic() - started, 0
        while kills < KILLS:
            partner.deliver()
            [outcome] = killer.run(project.root, after=partner.random.uniform(0.3 * usual, usual))
            assert outcome in ("killed", "done")
            kills, usual = kills + (outcome == "killed"), usual * (1.1 if outcome == "killed" else 0.9)
        partner.deliver()
        outcomes = killer.run(project.root, copies=2)
        assert all(found == "done" or "HR-403" in found for found in outcomes), outcomes
        assert killer.run(project.root) == ["done"]
    assert sorted(stores[sink].get("copy")["id"].to_pylist()) == sorted(partner.good)
    rows = stores[rejects].get("rejects")["row"].to_pylist()
    assert sorted(re.search(r"r\d+x\d+", row)[0] for row in rows) == sorted(partner.bad)
