"""The lines that all results share on a terminal."""

from rich.text import Text

from headrace.report.causes import Cause

_COLOURS = {"error": "red", "warning": "yellow", "notice": "blue"}


def line(verb: str, name: str, rest: str, style: str = "") -> Text:
    return Text.assemble((verb, style), " ", (name, "bold"), ": ", rest)


def cause_text(cause: Cause) -> Text:
    found = cause.diagnostics[0]
    text = Text(f"{found}\n  {cause.extent}" if cause.extent else str(found))
    text.stylize(f"bold {_COLOURS[found.severity]}", 0, len(f"{found.severity} {found.code}"))
    return text
