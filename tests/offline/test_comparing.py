"""What an offline test takes for equal. Each case is a target of its own, and all share one run."""

import pytest

from tests.support.projects import ProjectFiles

VALUES = [
    # SQL, the expected value, whether it passes, and options
    ("1", "1", True, ""),
    ("1", "'1'", False, ""),
    ("'1'", "1", False, ""),
    ("1", "true", False, ""),
    ("''", "null", False, ""),
    ("NULL::VARCHAR", "''", False, ""),
    ("NULL::VARCHAR", "null", True, ""),
    ("NULL::VARCHAR", "null", False, "null_equals_null: false"),
    ("'no'", "no", True, ""),
    ("false", "no", False, ""),
    ("'01234'", "01234", True, ""),
    ("1234", "01234", False, ""),
    ("'NaN'::DOUBLE", ".nan", True, ""),
    ("'NaN'::DOUBLE", "1.0", False, "tolerance: 1e300"),
    ("'NaN'::DOUBLE", "null", False, ""),
    ("'inf'::DOUBLE", "-.inf", False, ""),
    ("0.1::DOUBLE + 0.2", "0.3", True, ""),
    ("0.1::DOUBLE + 0.2", "0.3", False, "float_atol: 0, float_rtol: 0"),
    ("100.001::DOUBLE", "100", False, ""),
    ("100.001::DOUBLE", "100", True, "relative_tolerance: 1e-4"),
    ("9007199254740993", "9007199254740992", False, "tolerance: 5"),
    ("9007199254740993", "9007199254740992.0", False, ""),
    ("12345678901234567890.12", "12345678901234567890.12", True, ""),
    ("12345678901234567890.12", "12345678901234567890.14", False, "tolerance: 0.01"),
    ("1000000.01", "1000000.02", False, ""),
    ("10.004", "10", True, "tolerance: 0.01"),
    ("DATE '2024-01-02'", "2024-01-02", True, ""),
    ("'2024-01-02'", "2024-01-02", True, ""),
    ("DATE '2024-01-02'", "2024-01-02 10:00:00", False, ""),
    ("TIMESTAMPTZ '2024-01-02 10:00:00Z'", "2024-01-02T12:00:00+02:00", True, ""),
    ("TIMESTAMP_NS '2024-01-02 10:00:00.000000001'", "2024-01-02 10:00:00", False, ""),
    ("TIMESTAMP '2024-01-02 10:00:01'", "2024-01-02 10:00:00", True, "timestamp_tolerance: 1s"),
    ("TIMESTAMP '2024-01-02 10:00:01'", "2024-01-02 10:00:00", False, "timestamp_tolerance: 999ms"),
    ("TIME '10:30:00'", "'10:30'", True, ""),
    ("{a: [0.1::DOUBLE + 0.2], d: DATE '2024-01-02'}", "{d: 2024-01-02, a: [0.3]}", True, ""),
    ("INTERVAL 90 MINUTE", "1.5 hours", True, ""),
    ("[1, 2]", "[2, 1]", False, ""),
    ("MAP {'k': 1}", "{k: 1}", True, ""),
]
GIVEN = "[{k: b, v: 1}, {k: a, v: 2}, {k: a, v: 2}, {k: c, v: 1}]"
SUMS = "SELECT k, sum(v) AS v FROM t GROUP BY k"
ROWS = [
    # SQL, the expected rows as [k, v], whether it passes, and further keys
    ("FROM t WHERE v = 1", "[b, 1], [c, 1]", True, ""),
    ("FROM t WHERE v = 1", "[c, 1], [b, 1]", False, ""),
    ("FROM t WHERE v = 1", "[c, 1], [b, 1]", True, "compare: unordered"),
    ("FROM t WHERE v = 1", "[b, 1]", False, ""),
    ("FROM t WHERE v = 1", "", False, ""),
    ("FROM t WHERE v = 3", "", True, ""),
    ("FROM t", "[a, 2], [b, 1], [b, 1], [c, 1]", False, "compare: unordered"),
    (SUMS, "[a, 4], [b, 1], [c, 1]", True, ""),
    (SUMS, "[c, 1], [a, 4], [b, 1]", True, ""),
    (f"{SUMS} ORDER BY v", "[b, 1], [c, 1], [a, 4]", True, ""),
    (f"{SUMS} ORDER BY v", "[c, 1], [b, 1], [a, 4]", True, ""),
    (f"{SUMS} ORDER BY v", "[a, 4], [b, 1], [c, 1]", False, ""),
    (f"FROM ({SUMS} ORDER BY k DESC)", "[a, 4], [b, 1], [c, 1]", False, ""),
    (f"{SUMS} ORDER BY -ascii(k)", "[a, 4], [b, 1], [c, 1]", False, ""),
    ("SELECT *, 1 AS more FROM t LIMIT 1", "[b, 1]", False, ""),
    ("SELECT *, 1 AS more FROM t LIMIT 1", "[b, 1]", True, "options: {ignore_columns: [more], sort_by: [k]}"),
    ("SELECT k FROM t WHERE false", "", False, ""),
    ("SELECT k AS K, v FROM t LIMIT 1", "[b, 1]", False, ""),
    ("FROM t", "[z, 0]", True, "compare: schema_only"),
    ("FROM t", "[z, 0.5]", False, "compare: schema_only"),
    (
        "SELECT unnest([1.0, 1.05])::DOUBLE AS k, unnest([9, 2])::DOUBLE AS v FROM (FROM t LIMIT 1)",
        "[1.0, 2], [1.05, 9]",
        True,
        "compare: unordered, options: {tolerance: 0.1}",
    ),
]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    project, tests = ProjectFiles(tmp_path_factory.mktemp("comparing")), []
    project.source("t", "out")
    for number, (sql, value, _, options) in enumerate(VALUES):
        project.joint(f"v{number}", f"SELECT {sql} AS v")
        tests.append(
            f"name: v{number}, target: v{number}, expected: {{rows: [{{v: {value}}}]}}, options: {{{options}}}"
        )
    for number, (sql, rows, _, keys) in enumerate(ROWS):
        project.joint(f"r{number}", sql)
        expected = f"expected: {{columns: [k, v], rows: [{rows}]}}"
        tests.append(f"name: r{number}, target: r{number}, inputs: {{t: {{rows: {GIVEN}}}}}, {expected}, {keys}")
    project.write("tests/all.test.yaml", "".join(f"- {{{test}}}\n" for test in tests))
    result = project.load().test()
    assert {found.code for found in result.diagnostics} == {"HR-340"}, result.diagnostics
    return {test.name: test for test in result.tests}


def test_values(outcomes):
    assert [case for number, case in enumerate(VALUES) if outcomes[f"v{number}"].passed != case[2]] == []


def test_rows_columns_and_their_order(outcomes):
    assert [case for number, case in enumerate(ROWS) if outcomes[f"r{number}"].passed != case[2]] == []


def test_a_failure_has_the_rows_that_differ(outcomes):
    [twins], [text] = outcomes["r6"].targets, outcomes["v1"].targets
    assert (twins.missing, twins.extra) == (1, 1)
    assert (twins.only_expected, twins.only_actual) == (({"k": '"b"', "v": "1"},), ({"k": '"a"', "v": "2"},))
    assert (text.only_expected, text.only_actual) == (({"v": '"1"'},), ({"v": "1"},))
