"""A result as text for a terminal. Names and values are always plain text, never markup."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from headrace.report.lines import line
from headrace.report.run_text import history_lines, run_lines
from headrace.report.words import WAYS, count, shortened, size
from headrace.run import results
from headrace.run.offline.results import Outcomes

_COLOURS = {"exact": "green", "superset": "yellow", "residual": "red"}
_COLOURS |= {"same": "green", "open": "yellow", "different": "red", "repaired": "yellow"}


def render(result: results.Result) -> Iterator[RenderableType]:
    match result:
        case results.Compilation():
            yield from _compilation(result)
        case results.Explanation():
            for number, lines in enumerate([*map(_explained, result.scans), *map(_mirror, result.mirrors)]):
                if number:
                    yield Text()
                yield from lines
        case results.RunReport():
            yield from run_lines(result)
        case results.Runs():
            yield from history_lines(result)
        case results.States():
            for state in result.states:
                yield from _progress(state.sink, state.mirror) if state.mirror else _state(state)
        case results.Verification():
            yield from _verification(result)
        case results.Differences():
            yield from (text for found in result.comparisons for text in _comparison(found))
        case Outcomes():
            yield from _outcomes(result)
        case results.Discovery():
            yield from _discovery(result)
        case results.Preview():
            from headrace.report.rows import text_rows

            yield _table(result.table.column_names, text_rows(result.table))


def _compilation(result: results.Compilation) -> Iterator[Text]:
    # The steps of a dataflow have made-up names. Its own name stands for its result.
    for name, joint in result.joints.items():
        if result.ok and not name.startswith("__"):
            columns = ", ".join(f"{column.name} {column.type or '?'}" for column in joint.schema)
            yield line(f"{joint.type:6}", name, columns or "columns unknown")


def _discovery(result: results.Discovery) -> Iterator[Text]:
    for table in result.tables:
        facts = ["view" if table.is_view else "table"]
        if table.rows_estimated is not None:
            facts.append(f"about {count(table.rows_estimated, 'row')}")
        yield Text.assemble((_printable(table.name), "bold"), ": ", ", ".join(facts))
        columns = [f"{column.name} {column.type}" for column in table.schema]
        for label, names in (("columns", columns), ("key", table.key), ("watermark", table.watermarks)):
            if names:
                yield Text(f"  {label:10} {_printable((' or ' if label == 'watermark' else ', ').join(names))}")
    if result.ok and not result.tables:
        yield Text("There are no tables.")
    yield from (Text(f"wrote {file}") for file in result.files)


def _explained(scan: results.ExplainedScan) -> Iterator[Text]:
    yield Text(scan.source, "bold")
    total = f" ({len(scan.columns)} of {scan.columns_total})" if scan.columns_total else ""
    yield Text(f"  columns   {', '.join(scan.columns) or 'none'}{total}")
    for found in scan.filters:
        verdict = (f"{found.pushdown:8}", _COLOURS[found.pushdown])
        yield Text.assemble("  ", verdict, "  ", shortened(found.sql, 200), (f"  [{found.origin}]", "dim"))
        yield Text(f"            {found.reason}", "dim")
    if scan.keys_from:
        yield Text(f"  keys of   {', '.join(scan.keys_from)}")
    if scan.limit is not None:
        yield Text(f"  limit     {scan.limit}")
    yield Text("  request   " + shortened(scan.request or "unknown", 2000).replace("\n", "\n" + " " * 12))


def _mirror(mirror: results.ExplainedMirror) -> Iterator[Text]:
    yield Text.assemble((mirror.sink, "bold"), " (mirror)")
    yield Text(f"  key       {', '.join(mirror.key) or 'none'}")
    yield Text(f"  changes   {mirror.changes}: {WAYS[mirror.changes]}")
    yield Text(f"            {mirror.reason}", "dim")


def _progress(sink: str, mirror: results.MirrorProgress) -> Iterator[Text]:
    ranges = f", with {count(mirror.ranges, 'checksum')}" if mirror.ranges else ""
    yield Text.assemble((sink, "bold"), f": a mirror of {count(mirror.rows, 'row')}{ranges}")
    if mirror.rows_expected is not None:
        loaded = mirror.rows_loaded or 0
        share = (
            f"{loaded:,} of about {count(mirror.rows_expected, 'row')} ({loaded / max(mirror.rows_expected, 1):.0%})"
        )
        yield Text(f"  the first load is unfinished, at {share}; the next run goes on from there")
    if mirror.position or mirror.slot:
        yield Text(f"  position  {mirror.position or 'none: the next run compares'}")
    if mirror.slot:
        held = "is not known" if mirror.log_bytes_held is None else f"is {size(mirror.log_bytes_held)}"
        yield Text(f"  slot      {mirror.slot}; the log that it holds back {held}")


def _state(state: results.SinkState) -> Iterator[Text]:
    def values(marks: dict[str, object]) -> str:
        return ", ".join(f"{column} = {value}" for column, value in marks.items())

    source = f" (from {state.source})" if state.source not in (None, state.sink) else ""
    yield Text.assemble((state.sink, "bold"), source, ": ", values(state.watermark) or "no mark")
    if state.parts is not None:
        yield Text(f"  that is the greatest mark; parts with one of their own: {state.parts:,}")
    elif state.next_read_from != state.watermark:
        yield Text(f"  the next run reads from {values(state.next_read_from)}")
    for found in state.history[-10:]:
        span = f"{values(found.start) or 'the beginning'} to {values(found.end)}"
        filters = shortened(" AND ".join(found.filters), 200) or "no filter"
        yield Text(f"  {'replayed' if found.replay else 'loaded'} from {span}: {filters}", "dim")


def _verification(result: results.Verification) -> Iterator[RenderableType]:
    for found in result.comparisons:
        rows = count(found.rows, "row")
        rows += f", against {found.rows_without_pushdown:,}" if found.rows != found.rows_without_pushdown else ""
        reason = f"; they differ, and may: {found.reason}" if found.reason else ""
        yield line(found.outcome, found.joint, rows + reason, _COLOURS[found.outcome])
        for title, sample in (("with", found.only_with_pushdown), ("without", found.only_without_pushdown)):
            if sample and found.outcome == "different":
                yield Text(f"only {title} pushdown:")
                yield _table(sample[0], (row.values() for row in sample))
    whole = {scan.source: scan for scan in result.scans_without_pushdown}
    for scan in result.scans:
        other = whole[scan.source]
        saved = f"{scan.rows_read:,} of {count(other.rows_read, 'row')}"
        if scan.bytes_read is not None and other.bytes_read:
            share = 1 - scan.bytes_read / other.bytes_read
            saved += f", {size(scan.bytes_read)} of {size(other.bytes_read)} ({share:.0%} saved)"
        yield line("read", scan.source, saved)


def _comparison(found: results.SinkComparison) -> Iterator[RenderableType]:
    outcome = "repaired" if found.repaired else "different" if found.differs else "same"
    counts = f"{found.missing:,} missing, {found.extra:,} extra, {found.changed:,} changed"
    yield line(outcome, found.sink, counts if found.differs else count(found.rows, "row"), _COLOURS[outcome])
    if found.columns:
        yield Text(found.columns)
    for title, sample in (("the pipeline", found.only_in_pipeline), ("the sink", found.only_in_sink)):
        if sample:
            yield Text(f"only in {title}:")
            yield _table(sample[0], (row.values() for row in sample))


def _outcomes(result: Outcomes) -> Iterator[RenderableType]:
    for test in result.tests:
        rows = ", ".join(count(target.rows, "row") for target in test.targets) or "an error"
        about = f" ({test.description.strip()})" if test.description and not test.passed else ""
        yield line("passed" if test.passed else "failed", test.name, rows + about, "green" if test.passed else "red")
        for target in test.targets:
            if target.snapshot:
                yield Text(f"wrote {target.snapshot}")
            for title, sample in (("expected of", target.only_expected), ("given by", target.only_actual)):
                if sample:
                    yield Text(f"{title} {target.target}:")
                    yield _table(sample[0], (row.values() for row in sample))
    if result.tests:
        passed = sum(test.passed for test in result.tests)
        left = f", {result.not_run:,} not run" if result.not_run else ""
        yield Text(f"Tests: {passed:,} passed, {len(result.tests) - passed:,} failed{left}")


def _table(names: Iterable[str], rows: Iterable[Iterable[str | None]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in names:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text("NULL", "dim") if value is None else Text(_printable(value)) for value in row))
    return table


def _printable(value: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in value)
