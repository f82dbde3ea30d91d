"""Fills the marked parts of the performance page, and draws the chart beside it."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import tables
from benchmarks.chart import chart
from benchmarks.job import Job
from benchmarks.results import Results


def write_report(results: Results, jobs: Sequence[Job], page: Path) -> None:
    measured = [(job, results.jobs[job.name]) for job in jobs if job.name in results.jobs]
    races = [(job, result) for job, result in measured if not job.is_study]
    image = page.with_suffix(".svg")
    parts = {
        "summary": f"{tables.summary(races)}\n\n![Time and memory in each job]({image.name})" if races else "",
        "studies": tables.study_summary([(job, result) for job, result in measured if job.is_study]),
        "pushdown": tables.pushdown_summary(results.pushdown) if results.pushdown else "",
    }
    text = page.read_text("utf-8")
    # A part with no results stays as it is, so a fresh checkout that ran one study does not blank the rest.
    for name, part in parts.items():
        if part:
            text = _fill(text, name, part)
    page.write_text(text, "utf-8")
    if races:
        image.write_text(chart(races), "utf-8")


def all_tables(results: Results, jobs: Sequence[Job]) -> str:
    """Every figure, of which the page has only the summaries."""
    parts = [tables.details(job, results.jobs[job.name]) for job in jobs if job.name in results.jobs]
    if results.pushdown:
        parts.append(tables.pushdown(results.pushdown))
    return "\n\n".join(parts)


def _fill(text: str, name: str, part: str) -> str:
    opening, closing = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    return f"{text[: text.index(opening)]}{opening}\n\n{part}\n\n{text[text.index(closing) :]}"
