"""Random tables, sources and joints on every connector, against plain DuckDB. `make fuzz` runs more seeds."""

from collections import Counter
from dataclasses import replace

import pytest

from headrace.connectors.postgres.source import PostgresSource
from headrace.plan.requirements import ScanRequirements
from headrace.plan.rules import RULES
from headrace.plan.rules.joins import through_join
from headrace.sql.relations import Barrier, Join, Limit
from tests.differential.cases import Difference, check_world
from tests.differential.projects import check_damaged
from tests.differential.selections import SelectionGenerator
from tests.support.files import InferredJsonStore
from tests.support.stores import SOURCES, InferredCsvStore, PostgresStore, open_store

SEEDS = range(8)

pytestmark = [pytest.mark.postgres, pytest.mark.mysql, pytest.mark.s3]


@pytest.fixture
def stores(tmp_path, request):
    return {kind: open_store(kind, tmp_path, request.getfixturevalue) for kind in SOURCES}


def test_pushdown_never_changes_a_row(stores, tmp_path):
    counts = sum((check_world(seed, stores, tmp_path) for seed in SEEDS[:4]), Counter())
    assert counts["invalid"] < counts["compared"] / 10
    assert counts["pushed"] > counts["compared"] / 2


def test_files_that_the_engine_opens_give_the_same_rows(stores, tmp_path, engine_files):
    files = {kind: stores[kind] for kind in ("parquet", "jsonl")}
    counts = check_world(0, files, tmp_path)
    assert min(engine_files.count("read"), engine_files.count("write")) > counts["compared"] / 4


@pytest.mark.parametrize("is_encoded", [True, False])
def test_rows_between_postgres_servers_are_the_same_decoded_or_not(pg, tmp_path, monkeypatch, is_encoded):
    if not is_encoded:
        monkeypatch.setattr(PostgresSource, "encoding", lambda *_: None)
    stores, target = {"postgres": PostgresStore(pg)}, PostgresStore(pg.server.create_database())
    with target.database.statements() as statements:
        counts = check_world(1, stores, tmp_path, cases=24, generators=[SelectionGenerator], target=target)
    assert (sum("FORMAT binary" in sql for sql in statements) > counts["compared"] / 4) == is_encoded


@pytest.mark.parametrize("sample_bytes", [0, 1 << 20], ids=["one pass", "two passes"])
@pytest.mark.parametrize(("store", "seeds"), [(InferredCsvStore, SEEDS[:4]), (InferredJsonStore, SEEDS[4:])])
def test_text_gives_the_same_rows_whether_its_types_are_assumed_or_not(
    tmp_path, monkeypatch, store, seeds, sample_bytes
):
    monkeypatch.setattr("headrace.connectors.filesystem.source._SAMPLE_BYTES", sample_bytes)
    monkeypatch.setattr("headrace.connectors.filesystem.csv.blocks._FIRST_BLOCK_BYTES", 1_000)
    files = {"text": store(tmp_path)}
    assert sum(check_world(seed, files, tmp_path, cases=3)["compared"] for seed in seeds) > 8


@pytest.mark.parametrize(("seed", "case"), [(4153, 28), (3147, 32)])
def test_lateral_joins_on_which_duckdbs_projection_pullup_fails(stores, tmp_path, seed, case):
    assert check_world(seed, stores, tmp_path, case)["compared"] == 1


BROKEN_RULES = {
    "an outer join taken for an inner one": (
        Join,
        lambda step, required, blocked: through_join(replace(step, kind="inner"), required, blocked),
    ),
    "any filter passes a window or a grouping": (
        Barrier,
        lambda step, required, blocked: [ScanRequirements(required.conditions)],
    ),
    "a filter passes a limit": (Limit, lambda step, required, blocked: [ScanRequirements(required.conditions)]),
}
LIKELY_CASES = dict(zip(BROKEN_RULES, [(2, 30), (6, 25), (2, 3)], strict=True))
"""For each, a seed of SEEDS and its case to try first. If the generators change, the others have their turn."""


@pytest.mark.parametrize("name", BROKEN_RULES)
def test_these_seeds_catch_a_broken_rule(stores, tmp_path, monkeypatch, name):
    monkeypatch.setitem(RULES, *BROKEN_RULES[name])
    with pytest.raises(Difference, match="has extra"):
        seed, case = LIKELY_CASES[name]
        check_world(seed, stores, tmp_path, case)
        for seed in SEEDS:
            check_world(seed, stores, tmp_path)


def test_damaged_projects_get_diagnostics_and_never_a_traceback(tmp_path):
    assert set(Counter(check_damaged(seed, tmp_path) for seed in range(50))) == {True, False}
