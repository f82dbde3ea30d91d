"""The keys of a mirror mean the same in a project, a dataflow file and a copy, and mistakes in them are explained."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from headrace.contract import Mode
from headrace.spec.model import Mirror, SinkJoint, SourceJoint
from tests.support.commands import in_process
from tests.support.projects import ProjectFiles


def as_project(folder, mode="mirror", keys=None, source=(), on_schema_change="evolve", **settings):
    project = ProjectFiles(folder)
    project.source("orders", "out", **dict(source))
    strategy = {"mode": mode, **({"key_columns": keys} if keys else {}), **settings}
    project.sink("copy", "orders", write_strategy=strategy, on_schema_change=on_schema_change)
    return project.load()


def as_dataflow(folder, mode="mirror", keys=None, source=(), **settings):
    lake = {"name": "lake", "connection_type": "file", "format": "parquet", "configure": {"base_path": "."}}
    flow = {
        "name": "copy",
        "source": {"connection_name": "lake", "table": "orders", **dict(source)},
        "destination": {"connection_name": "lake", "table": "copy", "load_type": mode, "merge_keys": keys, **settings},
    }
    (folder / "flows.json").write_text(json.dumps({"connections": [lake], "dataflows": [flow]}))
    return headrace.load(folder / "flows.json")


def as_copy(folder, mode="mirror", **settings):
    return headrace.copy("orders.csv", "copy.duckdb", mode=mode, root=folder, **settings)


def sink_of(project) -> SinkJoint:
    assert not project.pipeline.diagnostics
    [sink] = (joint for joint in project.pipeline.joints.values() if isinstance(joint, SinkJoint))
    return sink


def problem_of(declare, folder, **settings) -> str:
    try:
        [found] = declare(folder, **settings).pipeline.diagnostics
    except headrace.HeadraceError as error:
        [found] = error.diagnostics
    return str(found)


FILES = (as_project, as_dataflow)
FORMS = (*FILES, as_copy)


@pytest.mark.parametrize("declare", FORMS)
def test_each_form_takes_the_keys(declare, tmp_path):
    plain = sink_of(declare(tmp_path))
    assert (plain.mirror, plain.write.mode, plain.write.keys, plain.write.evolves) == (Mirror(), Mode.REPLACE, (), True)
    sink = sink_of(declare(tmp_path, keys=["id"], on_delete="mark", chunk_rows=7, on_schema_change="fail"))
    assert (sink.mirror, sink.write.keys, sink.write.evolves) == (Mirror(True, None, 7), ("id",), False)
    appending = sink_of(declare(tmp_path, mode="append", on_schema_change="fail"))
    assert appending.mirror is None and not appending.write.evolves


@pytest.mark.parametrize("declare", FORMS)
@pytest.mark.parametrize(("bound", "most"), [(0, 0), ("12", 12), ("50%", 500), ("0.5%", 5), ("0%", 0)])
def test_max_deleted_is_a_count_or_a_share(declare, bound, most, tmp_path):
    limit = sink_of(declare(tmp_path, max_deleted=bound)).mirror.max_deleted
    assert limit.allows(most, 1000) and not limit.allows(most + 1, 1000)


@pytest.mark.parametrize("declare", FORMS)
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        *(({"max_deleted": bound}, "such as 0.5%") for bound in (-1, "0.5", "101%", "half", "")),
        ({"chunk_rows": 0}, "must be 1 or more"),
        ({"on_delete": "keep"}, "Use one of: remove, mark"),
        ({"on_schema_change": "ignore"}, "Use one of: evolve, fail"),
        ({"mode": "miror"}, "Did you mean 'mirror'?"),
        ({"mode": "append", "max_deleted": 0}, "mirror."),
    ],
)
def test_a_bad_value_has_a_hint(declare, settings, words, tmp_path):
    assert words in problem_of(declare, tmp_path, **settings)


@pytest.mark.parametrize("declare", FILES)
def test_changes_are_found_by_comparing(declare, tmp_path):
    assert sink_of(declare(tmp_path, source={"changes": "compare"})).mirror
    assert "HR-111" in [found.code for found in declare(tmp_path, source={"changes": "log"}).compile().diagnostics]
    assert "Did you mean 'compare'?" in problem_of(declare, tmp_path, source={"changes": "compared"})


def test_a_key_in_the_wrong_place_is_sent_to_the_right_one(tmp_path):
    assert "beside its 'load_type'" in problem_of(as_dataflow, tmp_path, configure={"max_deleted": 1})


def test_a_watermark_has_no_effect(tmp_path):
    for project in as_copy(tmp_path, watermarks="id"), as_dataflow(tmp_path, source={"watermark_columns": "id"}):
        [found] = project.pipeline.diagnostics
        assert found.severity == "warning" and "has no effect" in found.message
        assert not any(joint.watermark for joint in project.pipeline.joints.values() if isinstance(joint, SourceJoint))


def test_the_merge_keys_of_a_dataflow_drop_no_row(tmp_path):
    (tmp_path / "orders").mkdir()
    for ids in [1, 1, 5], [0, 1, 1, 1]:
        pq.write_table(pa.table({"id": ids}), tmp_path / "orders/0.parquet")
        as_dataflow(tmp_path, keys=["id"], source={"watermark_columns": "id"}).run()
        assert sorted(pq.read_table(tmp_path / "copy")["id"].to_pylist()) == ids


def test_the_flags_of_copy(tmp_path):
    (tmp_path / "orders.csv").write_text("id,n\n1,10\n")
    flags = "--mode mirror --key id --on-delete remove --max-deleted 50% --chunk-rows 9 --on-schema-change fail"
    status, output, errors = in_process("copy", "orders.csv", "copy.duckdb", *flags.split(), "-p", tmp_path)
    assert status == 0 and "wrote orders: 1 row" in output, errors
