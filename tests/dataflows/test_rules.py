"""Value rules, masks and hashes. The expected values are DataCoolie's own, but for those marked as exact."""

import traceback
from datetime import UTC, date, datetime
from decimal import Decimal
from math import inf, nan

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace import RunFailed
from headrace.errors import NOWHERE, ProjectError, RunError
from headrace.spec.documents import parse_yaml
from headrace.spec.rules import read_rules
from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv

MONEY = pa.decimal128(10, 2)
NS, ZONED = pa.timestamp("ns"), pa.timestamp("us", "UTC")
FAMILY = "👨\u200d👩\u200d👧"
LAST_MOMENT = datetime(2024, 2, 29, 23, 59, 59, 999999)


def replacing(pattern: str, replacement: str, results: dict) -> tuple:
    return {"operation": "regex_replace", "pattern": pattern, "replacement": replacement}, pa.string(), results


def bucket(size: float, kind: pa.DataType, results: dict) -> tuple:
    return {"method": "numeric_bucket", "bucket_size": size}, kind, results


def amounts(results: dict[str, str]) -> dict:
    return {Decimal(before): Decimal(after) for before, after in results.items()}


RULES = [
    ({"operation": "trim"}, pa.string(), {" ": "", "  a b ": "a b", "\ta\u00a0\u2003 ": "\ta\u00a0\u2003"}),
    ({"operation": "case", "mode": "UPPER"}, pa.string(), {"Maße": "MASSE", "İı": "İI", "ǅŉﬁᾳ": "ǄʼNFIΑΙ", "": ""}),
    (
        {"operation": "case", "mode": "lower"},
        pa.string(),
        {"İI": "i\u0307i", "ΟΔΟΣ ΣΑΣ. Σ": "οδος σας. σ", "ΑΣ\u0301 ΑΣ'Α": "ας\u0301 ασ'α", "ẞ": "ß"},
    ),
    ({"operation": "empty_to_null"}, pa.string(), {"": None, " ": " "}),
    ({"operation": "map", "mapping": {"A": "x'", "": "e"}}, pa.string(), {"A": "x'", "a": "a", "": "e"}),
    ({"operation": "map", "mapping": {"A": "B", "B": "C"}, "on_unmapped": "null"}, pa.string(), {"A": "B", "a": None}),
    replacing("[^0-9]", "", {"+1 (٣) 2-3": "123"}),
    replacing("-", r"$1\1\tail", {"a-b": r"a$1\1\tailb"}),
    replacing(".", "x", {"e\u0301\n😀": "xx\nx"}),
    replacing("a*", "-", {"baac": "-b-c-", "": "-"}),
    replacing("^|$", "|", {"a\nb\n": "|a\nb\n|"}),
    replacing("[[:alpha:]]+|\0", "_", {"Maße\0": "_ß__"}),
    ({"operation": "fill_null", "value": ""}, pa.string(), {None: "", "a": "a"}),
    ({"operation": "fill_null", "value": -128}, pa.int8(), {None: -128}),
    ({"operation": "fill_null", "value": 1}, pa.float64(), {None: 1.0, nan: nan}),
    ({"operation": "fill_null", "value": "1.5"}, MONEY, {None: Decimal("1.50")}),
    ({"operation": "fill_null", "value": False}, pa.bool_(), {None: False, True: True}),
    ({"operation": "fill_null", "value": "2020-01-02T03:00+02:00"}, ZONED, {None: datetime(2020, 1, 2, 1, tzinfo=UTC)}),
    ({"method": "redact", "value": "it's"}, pa.string(), {"": "it's", "a": "it's"}),
    ({"method": "redact", "value": "2020-01-02"}, pa.date32(), {date.max: date(2020, 1, 2)}),
    ({"method": "nullify"}, MONEY, {Decimal(1): None}),
    ({"method": "partial"}, pa.string(), {"": "", "abc": "*"}),
    (
        {"method": "partial", "keep_start": 1, "keep_end": 1, "mask_char": "🙈"},
        pa.string(),
        {"ab": "🙈", "abc": "a🙈c", "e\u0301a\u0308": "e🙈\u0308", FAMILY: "👨🙈👧"},
    ),
    bucket(10, pa.int64(), {-1: -10, 9: 0, -10: -10, -11: -20, 2**53 + 1: 9007199254740990}),
    bucket(2.5, pa.int64(), {8: 7, -1: -2, -11: -12}),
    bucket(0.1, pa.float64(), {0.3: 0.30000000000000004, -0.05: -0.1, -0.0: -0.0, nan: nan, -inf: -inf}),
    bucket(0.25, MONEY, amounts({"19.99": "19.75", "-0.01": "-0.25"})),
    ({"method": "date_truncate", "unit": "month"}, pa.date32(), {date(1969, 12, 31): date(1969, 12, 1)}),
    ({"method": "date_truncate", "unit": "hour"}, pa.timestamp("us"), {LAST_MOMENT: datetime(2024, 2, 29, 23)}),
    ({"method": "date_truncate", "unit": "year"}, NS, {-1: datetime(1969, 1, 1)}),
    ({"method": "date_truncate", "unit": "day"}, ZONED, {LAST_MOMENT: datetime(2024, 2, 29)}),
]
EXACT = [
    bucket(49, pa.int64(), {49: 49, 2**63 - 2: 2**63 - 50}),
    bucket(49, pa.float64(), {49.0: 49.0}),
    bucket(10, MONEY, amounts({"19.99": "10.00", "-0.01": "-10.00"})),
]
"""Polars rounds its quotient, and so gives 0, 0.0 and 20.00 for the first of each."""

HASHED = pa.table(
    {
        "s": [None, "", "é😀;", "0123456789" * 7 + "abcde"],
        "i": [None, 0, -(2**63), 2**63 - 1],
        "b": [None, True, False, True],
        "d": [None, date.min, date(1969, 12, 31), date.max],
    }
)
HASHES = {
    "sha256": [
        "3486794cdeaf9e4af12ee78b4cd9738d29b833149974c7aff14eccc86192dc52",
        "16bf62b6b3e6e7aae5117ad75ac862455095e2311df9469f0061d34393f7152c",
        "946c213c882db06cefcd0800c68937e02558078da661c310e9b2af5376129e68",
        "5bc4966192aee5c0570b4d0794be5916d2e091e1fb158b454c64b3acb9cc2ccf",
    ],
    "xxhash64": [-3005774564412403364, 4904261096695490863, -6414325434517491127, -263226461269442178],
}


def table_and_transform(cases: list[tuple]) -> tuple[pa.Table, pa.Table, dict]:
    """Give each rule a column, filled up with NULL. Returns the input, the expected rows and the transform."""
    before, after, transform = {}, {}, {"value_rules": [], "masking_rules": []}
    for number, (rule, kind, results) in enumerate(cases):
        values = [*results, *[None] * (6 - len(results))]
        before[f"c{number}"] = pa.array(values, kind)
        after[f"c{number}"] = pa.array([results.get(value) for value in values], kind)
        transform["masking_rules" if "method" in rule else "value_rules"].append(rule | {"columns": [f"C{number}"]})
    return pa.table(before), pa.table(after), transform


def transformed(flows: Flows, rows: pa.Table, transform: dict) -> pa.Table:
    (flows.root / "in/t").mkdir(parents=True)
    pq.write_table(rows, flows.root / "in/t/a.parquet")
    connections = [CONNECTIONS[1], CONNECTIONS[2] | {"format": "parquet"}]
    assert not flows(from_csv(transform), connections=connections).run().diagnostics
    return pq.read_table(next((flows.root / "out/flow").glob("*.parquet")))


def spelled(rows: pa.Table) -> dict:
    """Tells NaN and -0.0 too."""
    return {name: (rows[name].type, repr(rows[name].to_pylist())) for name in rows.schema.names}


def test_each_rule_and_mask_on_awkward_values(tmp_path):
    before, after, transform = table_and_transform([*RULES, *EXACT])
    assert spelled(transformed(Flows(tmp_path), before, transform)) == spelled(after)


def test_hashes(tmp_path):
    hashes = [{"target_column": name, "columns": HASHED.schema.names, "algorithm": name} for name in HASHES]
    assert transformed(Flows(tmp_path), HASHED, {"hash_columns": hashes}).select(list(HASHES)).to_pydict() == HASHES


@pytest.mark.parametrize(
    ("rule", "kind", "words"),
    [
        ("operation: trim", "BIGINT", "needs text"),
        ("operation: fill_null, value: 5", "VARCHAR", "does not fit"),
        ("operation: fill_null, value: 1.0", "BIGINT", "does not fit"),
        ("operation: fill_null, value: 128", "TINYINT", "does not fit"),
        ("operation: fill_null, value: '1.234'", "DECIMAL(10,2)", "does not fit"),
        ("operation: fill_null, value: '2020-01-02T03:04Z'", "TIMESTAMP", "does not fit"),
        ("operation: fill_null", "VARCHAR", "needs 'value'"),
        ("operation: trim, mode: lower", "VARCHAR", "takes no 'mode'"),
        *(
            (f"operation: regex_replace, pattern: '{pattern}'", "VARCHAR", "not portable")
            for pattern in (r"\d", r"[\w]", r"(a)\1", "a(?=b)", "(?i)a", "[a&&b]", "[a[b]]", "a{,2}")
        ),
        ("operation: regex_replace, pattern: '(a'", "VARCHAR", "not valid"),
        ("method: redact, value: invalid", "BIGINT", "does not fit"),
        ("method: redact, value: 0", "BOOLEAN", "does not fit"),
        ("method: partial", "BIGINT", "needs text"),
        ("method: partial, mask_char: '**'", "VARCHAR", "'mask_char'"),
        ("method: numeric_bucket, bucket_size: 0", "BIGINT", "'bucket_size'"),
        ("method: numeric_bucket, bucket_size: 1", "VARCHAR", "needs a number"),
        ("method: date_truncate, unit: hour", "DATE", "needs a timestamp"),
        ("target_column: h", "DOUBLE", "A hash needs"),
        ("target_column: V", "VARCHAR", "already"),
    ],
)
def test_what_is_refused(rule, kind, words):
    key = {"o": "value_rules", "m": "masking_rules", "t": "hash_columns"}[rule[0]]
    with pytest.raises(ProjectError, match=words):
        [found] = read_rules(parse_yaml(f"{key}: [{{{rule}, columns: v}}]", NOWHERE), skips_missing=False).all
        found.compute({"v": kind})


def test_the_order_of_all_steps_and_missing_columns(tmp_path):
    flows = Flows(tmp_path)
    flows.csv("id,phone,n\n1,0123456,5\n1,0123456,5\n2,999,\n3,1,1\n")
    transform = {
        "configure": {"missing_column_policy": "ignore"},
        "masking_rules": [{"method": "partial", "columns": ["phone", "fax"], "keep_end": 2}],
        "filter_expression": "phone <> '1'",
        "deduplicate_columns": ["h"],
        "hash_columns": [{"target_column": "h", "columns": ["id"]}, {"target_column": "g", "columns": ["id", "fax"]}],
        "schema_hints": [{"column_name": "n", "data_type": "short"}],
        "value_rules": [
            {"operation": "fill_null", "columns": ["n"], "value": "7"},
            {"operation": "map", "columns": ["n"], "mapping": {"7": "8", "5": "6"}, "order": 20},
        ],
        "drop_columns": ["h", "fax"],
        "rename_columns": {"fax": "x"},
    }
    assert not flows(from_csv(transform)).run().diagnostics
    assert flows.output("flow").to_pydict() == {"id": ["1", "2"], "phone": ["*56", "*99"], "n": [6, 7]}
    keyed = from_csv(transform, (), {"connection_name": "mart", "load_type": "merge_upsert", "merge_keys": ["Phone"]})
    assert "cannot be masked" in flows(keyed).compile().diagnostics[0].message


def test_no_message_shows_a_value_that_is_to_be_masked(tmp_path):
    flows = Flows(tmp_path)
    flows.csv("id,pin\n1,10\n2,hunter2\n")
    mask = {"masking_rules": [{"method": "nullify", "columns": ["pin"]}]}
    cast = {"schema_hints": [{"column_name": "pin", "data_type": "int"}], "filter_expression": "pin > 0"}
    typed = {"configure": {"read_options": {"types": {"pin": "INTEGER"}}}}
    used = {"filter_expression": "pin > 0"}
    project = flows(from_csv(mask | cast, name="a"), from_csv(mask | used, typed, name="b"), from_csv(cast, name="c"))
    with pytest.raises(RunFailed) as failure:
        project.run()
    shown = {sink.sink: str(sink.diagnostics) for sink in failure.value.result.failed_sinks}
    assert ["hunter2" in shown[name] for name in "abc"] == [False, False, True]
    assert "line 3" in shown["b"] and "hunter2" not in str(project.compile().diagnostics)
    for show in (project.run, project.preview, lambda name: project.read(name).read_all()):
        with pytest.raises(RunError) as error:
            show("a")
        assert "hunter2" not in "".join(traceback.format_exception(error.value))
