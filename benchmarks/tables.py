"""Results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

from benchmarks.job import FASTEST_PEER, HEADRACE, Job, Target
from benchmarks.results import JobResult, Outcome, PushdownResult, Reading
from benchmarks.verdicts import Verdict, judge

Measured = Sequence[tuple[Job, JobResult]]
PROBLEMS = {"unable": "cannot", "failed": "did not finish", "wrong": "wrong result"}
_SELECTIVE = ("q06", "q12", "q14", "q19")
_SELECTIVE_SHARE, _MEDIAN_SHARE = 0.05, 0.10


def summary(measured: Measured) -> str:
    rows = [_summary_row(job, result) for job, result in measured]
    settings = dict.fromkeys(f"TPC-H scale {result.scale:g} on {result.machine}." for _, result in measured)
    problems = [
        f"- {name} in `{job.name}`, **{PROBLEMS[outcome.status]}**: {_cell(outcome.note.partition(', with exit')[0])}"
        for job, result in measured
        for name, outcome in result.outcomes.items()
        if outcome.status in ("failed", "wrong")
    ]
    header = ["Job", HEADRACE, "Against the floor", "Against the peers"]
    return "\n\n".join(filter(None, [" ".join(settings), table(header, rows), "\n".join(problems)]))


def _summary_row(job: Job, result: JobResult) -> list[str]:
    """Return a job's row. It names the fastest peer even if the target is another one."""
    ours = result.outcomes[HEADRACE]
    cost = f"{ours.seconds:.2f} s, {ours.megabytes:,.0f} MB" if ours.status == "ok" else PROBLEMS[ours.status]
    floor, peers = [], []
    verdicts = [judge(job, result, target) for target in job.targets if target.subject == HEADRACE]
    for verdict in verdicts:
        if verdict.target.figure == "megabytes":
            cost += f" (at most {verdict.target.limit:g}: {verdict.word})"
        else:
            (peers if verdict.is_against_peer else floor).append(_verdict(verdict))
    fastest = judge(job, result, Target(FASTEST_PEER, 1))
    if fastest.value and all(verdict.against != fastest.against for verdict in verdicts):
        peers.append(f"{1 / fastest.value:.2f} times as fast as {fastest.against}")
    return [job.title, cost, "; ".join(floor), "; ".join(peers)]


def study_summary(measured: Measured) -> str:
    """A line for each target of the studies."""
    verdicts = ((job, judge(job, result, target)) for job, result in measured for target in job.targets)
    return "\n".join(f"- `{job.name}`, {verdict.target.subject}: {_verdict(verdict)}" for job, verdict in verdicts)


def pushdown_summary(result: PushdownResult) -> str:
    """A line for each storage: the share of bytes that the median query reads, and the selective ones."""
    lines = []
    for storage, readings in result.storages.items():
        middle, most = median(each.share for each in readings.values()), max(readings[q].share for q in _SELECTIVE)
        line = f"- {storage}, scale {result.scale:g}: median {middle:.2%}; queries 6, 12, 14 and 19 at most {most:.2%}"
        lines.append(line if all(each.is_right for each in readings.values()) else f"{line}; **wrong result**")
    return "\n".join(lines)


def details(job: Job, result: JobResult) -> str:
    outcomes = {each.name: result.outcomes[each.name] for each in job.contenders if each.name in result.outcomes}
    latest = max(outcome.measured_at for outcome in outcomes.values())
    header = ["", "Seconds", "Range", "Peak MB", "Traffic MB", "Rows", "Note"]
    rows = [[name, *_figures(outcome), _note(outcome, latest)] for name, outcome in outcomes.items()]
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    figures = table([header[column] for column in used], [[row[column] for column in used] for row in rows])
    verdicts = [f"- {target.subject}: {_verdict(judge(job, result, target))}" for target in job.targets]
    parts = [f"### {job.title}", f"`--only {job.name} --scale {result.scale:g}`", figures, "\n".join(verdicts)]
    return "\n\n".join(filter(None, parts))


def pushdown(result: PushdownResult) -> str:
    parts = [f"`--only pushdown --pushdown-scale {result.scale:g}`"]
    for storage, readings in result.storages.items():
        header = ["Query", "Rows read", "Without pushdown", "MB read", "Without pushdown", "Share of bytes"]
        shares = {f"Query {int(name[1:])}": (readings[name].share, _SELECTIVE_SHARE) for name in _SELECTIVE}
        shares["The median"] = (median(reading.share for reading in readings.values()), _MEDIAN_SHARE)
        lines = [
            f"- {name}: {share:.2%}"
            + (f" (under {limit:.0%}: {'met' if share < limit else 'missed'})" if storage == "PostgreSQL" else "")
            for name, (share, limit) in shares.items()
        ]
        rows = [_reading(name, reading) for name, reading in readings.items()]
        parts += [f"### {storage}", "\n".join(lines), table(header, rows)]
    return "\n\n".join(parts)


def _reading(name: str, reading: Reading) -> list[str]:
    counts = [f"{reading.rows:,}", f"{reading.whole_rows:,}"]
    sizes = [f"{reading.bytes / 1e6:,.2f}", f"{reading.whole_bytes / 1e6:,.2f}"]
    return [
        str(int(name[1:])) + ("" if reading.is_right else ", wrong result"),
        *counts,
        *sizes,
        f"{reading.share:.2%}",
    ]


def _verdict(verdict: Verdict) -> str:
    target, value = verdict.target, verdict.value
    if value is None:
        return f"not measured against {verdict.against}" if verdict.against else "not measured"
    if verdict.is_against_peer and target.limit <= 1:
        return f"{1 / value:.2f} times as fast as {verdict.against} (at least {1 / target.limit:g}: {verdict.word})"
    bound = f"(at most {target.limit:g}: {verdict.word})"
    if verdict.against is None:
        return f"{value:,.0f} {target.figure} {bound}"
    less = f", both less {target.less}" if target.less else ""
    return (
        f"{value:.2f} times the {'time' if target.figure == 'seconds' else 'memory'} of {verdict.against}{less} {bound}"
    )


def _figures(outcome: Outcome) -> list[str]:
    if outcome.status != "ok":
        return [""] * 5
    return [
        f"{outcome.seconds:.2f}",
        f"{min(outcome.times):.2f} to {max(outcome.times):.2f}" if len(outcome.times) > 1 else "one run",
        f"{outcome.megabytes:,.0f}",
        f"{median(outcome.traffic) / 1e6:,.1f}" if outcome.traffic else "",
        "" if outcome.rows is None else f"{outcome.rows:,}",
    ]


def _note(outcome: Outcome, latest: str) -> str:
    if outcome.status != "ok":
        return f"**{PROBLEMS[outcome.status]}**: {outcome.note}"
    return "; ".join(filter(None, [outcome.note, "measured earlier" if outcome.measured_at < latest else ""]))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(_cell(text) for text in line) + " |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|").replace("<", "&lt;")


def targets(figures: Iterable[tuple[str, float, float, str]]) -> str:
    """Return a table of targets. Each has the name of a figure, its value, its limit, and the format of both."""
    rows = [
        [figure, format(value, form), f"at most {format(limit, form)}", "met" if value <= limit else "**missed**"]
        for figure, value, limit, form in figures
    ]
    return table(["Figure", "Measured", "Target", "Verdict"], rows)
