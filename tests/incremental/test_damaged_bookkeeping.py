"""Whatever is wrong with a sink's bookkeeping, a run stops with HR-404, and --full-refresh clears that."""

from pathlib import Path

import pytest

from headrace.connectors import connector_class
from headrace.contract import LEDGER_SCHEMA, NewCheckpoint, TableRef, Write
from headrace.errors import RunError
from tests.support.stores import SINKS, open_store


def document(store):
    options = {key: value for key, value in store.catalog.items() if key != "type"}
    with connector_class(store.catalog["type"])(options, Path("/")).sink(TableRef("copy"), Write()) as sink:
        sink.commit([], NewCheckpoint(sink.checkpoint().version, "v", '{"form', LEDGER_SCHEMA.empty_table().to_reader))


def files(pattern, content):
    def damage(store):
        [file] = store.folder.glob(pattern)
        file.unlink() if content is None else file.write_bytes(content)

    return damage


def pointer(store):
    store.table("copy").transaction().set_properties({"headrace.checkpoint": "../x"}).commit_transaction()


DAMAGES = [
    *((kind, "document", document) for kind in SINKS),
    *((kind, "gone", files("**/_headrace/*checkpoint", None)) for kind in ("delta", "iceberg")),
    *((kind, "noise", files("**/_headrace/*checkpoint", b'{"\xff')) for kind in ("delta", "iceberg")),
    *((kind, "ledger", files("**/_headrace/*ledger*", b"cut")) for kind in ("delta", "iceberg", "parquet")),
    ("iceberg", "pointer", pointer),
    ("parquet", "state", files("copy/_headrace/state", b"{")),
    ("parquet", "intent", lambda store: (store.folder / "copy/_headrace/intent").write_text("{")),
    ("s3", "state", lambda store: store.upload("copy/_headrace/state", b"{")),
]


@pytest.mark.parametrize(("kind", "damage"), [pytest.param(k, damage, id=f"{k}-{name}") for k, name, damage in DAMAGES])
def test_a_full_refresh_clears_it(project, request, kind, damage):
    store = open_store(kind, project.root, request.getfixturevalue)
    project.catalog(files={"type": "filesystem", "path": "."}, store=store.catalog)
    project.source("t", "files", "t.csv")
    project.sink("copy", "t", "store", write_strategy={"mode": "incremental_append", "watermark_column": "id"})

    def run(rows, **options):
        project.write("t.csv", "\n".join(["id", *map(str, range(rows))]))
        project.load().run(**options)
        return sorted(map(int, store.get("copy")["id"].to_pylist()))

    run(2)
    damage(store)
    with pytest.raises(RunError, match=r"(?s)HR-404.*--full-refresh"):
        run(3)
    assert run(4, full_refresh=True) == [0, 1, 2, 3]
    assert run(5) == [0, 1, 2, 3, 4]
