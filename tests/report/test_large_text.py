"""The text of a run of 200 tables."""

from headrace.cli.output import show
from headrace.errors import Code, Diagnostic, Place, warning
from headrace.run.results import FailedSink, Result, RunReport, SinkReport

PLACE = Place("replications/shop.yaml", 1)
NAMES = [f"{first}{second}" for first in "abcdefghij" for second in "klmnopqrstuvwxyzKLMN"]


def printed(capsys, result) -> tuple[list[str], list[str]]:
    show(result, as_json=False)
    return tuple(text.splitlines() for text in capsys.readouterr())


def refused(name: str) -> FailedSink:
    message = f"Could not write 'lake.public_{name}': permission denied for table public_{name}"
    return FailedSink(f"shop.{name}", (Diagnostic(Code.WRITE_FAILED, message, "Grant it.", PLACE),))


def test_a_cause_is_told_once_and_a_rare_one_is_not_lost_in_it(capsys):
    full = FailedSink("shop.odd", (Diagnostic(Code.WRITE_FAILED, "Could not write 'odd': disk full", None, PLACE),))
    failed = (*map(refused, NAMES[:100]), full)
    sinks = (*(SinkReport(f"shop.{name}", 0) for name in NAMES[102:]), SinkReport("shop.new", 3, {}, 2, 1, 4))
    warnings = [warning(Code.HIDDEN_ROWS, f"shop.{name}: Policies may hide rows.", None, PLACE) for name in NAMES[102:]]
    diagnostics = (*warnings, *(sink.diagnostics[0] for sink in failed))
    report = RunReport(run_id="ab12", seconds=2, diagnostics=diagnostics, sinks=sinks, failed_sinks=failed)
    output, errors = printed(capsys, report)
    assert output == [
        "wrote shop.new: 2 inserted, 1 updated, 4 deleted; 0 rows read in 0.00 s",
        "run ab12 failed in 2.0 s. Sinks: 101 failed, 1 written, 98 unchanged; 3 rows written",
    ]
    assert errors == [
        str(warnings[0]),
        f"  97 more like it: {', '.join(f'shop.{name}' for name in NAMES[103:123])} and 77 more",
        *str(failed[0].diagnostics[0]).splitlines(),
        f"  failed: {', '.join(sink.sink for sink in failed[:20])} and 80 more",
        str(full.diagnostics[0]),
        "  failed: shop.odd",
    ]


def test_a_small_run_tells_each_and_has_no_summary(capsys):
    failed = tuple(map(refused, NAMES[:19]))
    diagnostics = tuple(sink.diagnostics[0] for sink in failed)
    output, errors = printed(
        capsys, RunReport(diagnostics=diagnostics, sinks=(SinkReport("a", 0),), failed_sinks=failed)
    )
    assert output == ["wrote a: 0 rows", "      0 inserted, 0 updated, 0 deleted"]
    assert errors == "\n".join(map(str, diagnostics)).splitlines()


def test_one_mistake_in_many_files_is_told_once(capsys):
    found = [Diagnostic(Code.UNKNOWN_NAME, "There is no catalog 'db'.", None, Place(f"{name}.yaml")) for name in NAMES]
    _, errors = printed(capsys, Result(diagnostics=tuple(found)))
    assert len(errors) == 2 and errors[1].startswith("  199 more like it: al.yaml, am.yaml")
