"""A strategy is one class and one entry, and a stored format is one migration."""

import json

import pyarrow.compute as pc

from headrace.run import strategies
from headrace.run.strategies.protocol import Strategy
from headrace.state import migrations
from headrace.state.checkpoint import StreamState, decode, encode


def test_a_new_strategy_needs_only_its_entry(project, monkeypatch):
    calls = []

    class EvenRows(Strategy):
        def select(self, sink, rows):
            return rows.through(lambda batches: (b.filter(pc.equal(pc.bit_wise_and(b["id"], 1), 0)) for b in batches))

        def acknowledge(self, sink, state):
            calls.append(project.output("even").num_rows)
            return ()

    entry = {"headrace.run.strategies:EvenRows": lambda sink, options: sink.joint.name == "even"}
    monkeypatch.setattr(strategies, "EvenRows", EvenRows, raising=False)
    monkeypatch.setattr(strategies, "STRATEGIES", entry | strategies.STRATEGIES)
    project.write("out/t.csv", "id\n1\n2\n3\n4\n")
    project.source("t", "out", "t.csv")
    project.sink("even", "t")
    project.sink("every", "t")
    project.load().run()
    assert [sorted(project.output(name)["id"].to_pylist()) for name in ("even", "every")] == [[2, 4], [1, 2, 3, 4]]
    assert calls == [2]


def test_migrations_run_in_order_from_the_stored_format_on(monkeypatch):
    first = encode((StreamState(id="a", sink="s", source="t", table="t", columns={"id": "number"}),))

    def appending(suffix):
        return lambda old: old | {"tracks": [each | {"table": each["table"] + suffix} for each in old["tracks"]]}

    newest = migrations.newest_format()
    monkeypatch.setitem(migrations.MIGRATIONS, newest + 1, appending("a"))
    second = encode(decode(first, "s").tracks)
    monkeypatch.setitem(migrations.MIGRATIONS, newest + 2, appending("b"))
    assert [json.loads(document)["format"] for document in (first, second)] == [newest, newest + 1]
    assert [decode(document, "s").tracks[0].table for document in (first, second)] == ["tab", "tab"]
