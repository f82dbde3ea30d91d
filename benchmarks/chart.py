"""Results as one SVG: a panel of bars for each job."""

from html import escape

from benchmarks.job import Job
from benchmarks.results import JobResult
from benchmarks.tables import PROBLEMS, Measured

_PANEL, _LABEL, _BAR, _ROW, _MARGIN = 450, 140, 180, 20, 20
_COLOURS = {"headrace": "#2f81f7", "floor": "#8b949e", "peer": "#d9822b"}
# It brings its own background: an image cannot know the page's, and the reader's colour scheme may differ from it.
_STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600; font-size: 13px }
.faint { fill: #59636e }
.paper { fill: #ffffff }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .faint { fill: #9198a1 } .paper { fill: #0d1117 } }
"""
_CAPTION = "Seconds and peak memory of the whole process. Shorter is better. Each panel has its own axis."


def chart(measured: Measured) -> str:
    shapes, top = [_text(_MARGIN, 28, _CAPTION, "faint")], 62
    for first in range(0, len(measured), 2):
        pair = measured[first : first + 2]
        for column, (job, result) in enumerate(pair):
            shapes += _panel(job, result, _MARGIN + column * _PANEL, top)
        top += _ROW * max(len(result.outcomes) for _, result in pair) + 44
    width, height = 2 * (_PANEL + _MARGIN), top - 20
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
            f"<title>{_CAPTION}</title><style>{_STYLE}</style>",
            f'<rect class="paper" width="{width}" height="{height}" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(job: Job, result: JobResult, left: int, top: int) -> list[str]:
    shapes = [_text(left, top, job.title, "title")]
    longest = max((outcome.seconds for outcome in result.outcomes.values() if outcome.status == "ok"), default=1)
    contenders = [contender for contender in job.contenders if contender.name in result.outcomes]
    for row, contender in enumerate(contenders, 1):
        outcome, x, y = result.outcomes[contender.name], left + _LABEL, top + row * _ROW + 2
        shapes.append(_text(left, y, contender.name))
        if outcome.status != "ok":
            shapes.append(_text(x, y, PROBLEMS[outcome.status], "faint"))
            continue
        length = max(round(_BAR * outcome.seconds / longest), 1)
        colour = _COLOURS[contender.role]
        shapes.append(f'<rect x="{x}" y="{y - 11}" width="{length}" height="14" rx="2" fill="{colour}"/>')
        shapes.append(_text(x + length + 6, y, f"{outcome.seconds:.2f} s, {outcome.megabytes:,.0f} MB"))
    return shapes


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" class="{style}">{escape(words)}</text>'
