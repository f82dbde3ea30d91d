"""Reads the keys of a joint from its file: YAML, or SQL under `-- rivet:key: value` lines."""

import re
from pathlib import Path

from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.spec.documents import Entries, Items, parse_yaml, read_mapping, read_text
from headrace.spec.joints.headers import HEADER, check_comment

SUFFIXES = (".yaml", ".yml", ".sql", ".py")

_COMMENT_OR_QUOTED = re.compile(
    r"""^[^\S\n]*(?P<line>--[^\n]*)|--[^\n]*|/\*.*?(?:\*/|\Z)|\b[eE]'(?:[^'\\]|\\.)*+'|'[^']*'|"[^"]*\""""
    r"|\$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_FREE_TEXT = ("description",)


def read_joint_file(path: Path, place: Place) -> Entries | None:
    """None for a Python file with no header, which is just a module."""
    if path.suffix.lower() == ".py":
        return _python_header(path, place)
    if path.suffix.lower() != ".sql":
        return read_mapping(path, place)
    entries = Entries(place)
    problems = Diagnostics()
    text = read_text(path, place)
    lines = text.split("\n")
    number = position = 0
    for found in _COMMENT_OR_QUOTED.finditer(text):
        number, position = number + text.count("\n", position, found.start()), found.start()
        with problems.collect():
            if header := HEADER.match(found["line"] or ""):
                lines[number] = ""
                _add_header(entries, header, place.down(number))
            elif (comment := found[0].lstrip()).startswith(("--", "/*")):
                for offset, line in enumerate(comment.split("\n")):
                    check_comment(f" {line}" if offset else line, "--", place.down(number + offset))
    problems.raise_errors()
    body = "\n".join(lines)
    if re.sub(r"--.*|(?s:/\*.*?\*/)", "", body).strip():
        if "sql" in entries:
            message = "The file has a 'sql' header as well as SQL."
            raise ProjectError(Code.DUPLICATE_NAME, message, "Remove the header.", entries.where("sql"))
        entries.put("sql", body.lstrip("\n"), place.down(len(body) - len(body.lstrip("\n"))))
    return entries


def _python_header(path: Path, place: Place) -> Entries | None:
    """The header is the comments before the first statement, which may follow a docstring."""
    entries, problems = Entries(place), Diagnostics()
    is_at_top = True
    for number, line in enumerate(read_text(path, place).split("\n")):
        is_at_top = is_at_top and not re.match(r"(import|from|def|class) ", line)
        if line.startswith("#"):
            with problems.collect():
                if is_at_top and (header := HEADER.match(line)):
                    _add_header(entries, header, place.down(number))
                else:
                    check_comment(line, "#", place.down(number))
    problems.raise_errors()
    return entries or None


def _add_header(entries: Entries, header: re.Match[str], place: Place) -> None:
    if header["key"] == "assert":
        checks = entries.setdefault("quality", Items())
        if not isinstance(checks, Items):
            message = "A joint has 'assert' lines or a 'quality' line, not both."
            raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one kind.", place)
        checks.append(header["value"].strip())
        checks.places.append(place)
        return
    key, text = header["key"], header["value"].strip()
    if not (key and header["colon"]):
        raise ProjectError(Code.BAD_SYNTAX, "This header has no value.", "Write it as -- rivet:key: value", place)
    if key in entries:
        raise ProjectError(Code.DUPLICATE_NAME, f"The header '{key}' is there twice.", "Keep one.", place)
    is_free = key in _FREE_TEXT and not text.startswith(('"', "'"))
    parsed = Entries(place) if is_free else parse_yaml(f"value: {text}", place)
    entries.put(key, parsed.get("value", text), place, parsed.spellings.get("value"))
