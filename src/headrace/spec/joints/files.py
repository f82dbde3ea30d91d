"""Reads the keys of a joint from its file: YAML, or SQL under `-- rivet:key: value` lines."""

import re
from difflib import get_close_matches
from pathlib import Path

from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.spec.documents import Entries, Items, parse_yaml, read_mapping, read_text
from headrace.spec.joints.checks import ASSERTIONS, AUDITS, SECTIONS
from headrace.spec.joints.declarations import PythonKeys, SinkKeys, SourceKeys
from headrace.spec.joints.strategies import StrategyKeys

SUFFIXES = (".yaml", ".yml", ".sql", ".py")

_COMMENT_OR_QUOTED = re.compile(
    r"""^[^\S\n]*(?P<line>--[^\n]*)|--[^\n]*|/\*.*?(?:\*/|\Z)|\b[eE]'(?:[^'\\]|\\.)*+'|'[^']*'|"[^"]*\""""
    r"|\$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_HEADER = re.compile(
    r"\s*(?:--|#)\s*(?:rivet|headrace)\s*:\s*(?P<key>[^:\s]*)\s*(?P<colon>:?)(?P<value>.*)", re.IGNORECASE
)
_PREFIXES = ("rivet", "headrace")
_SECTION_OF = {"assert": ASSERTIONS, "audit": AUDITS}
_KEYS = (
    *_SECTION_OF,
    "dialect",
    *{key for keys in (SourceKeys, SinkKeys, PythonKeys) for key in keys.__struct_fields__},
)
_ALMOST = re.compile(
    r"\W*+(?P<prefix>[a-z]++)(?P<gap>[\W_]++)(?P<key>\w[\w-]*+(?: \w++(?=:))?)\s*(?P<colon>[:=]?)", re.IGNORECASE
)
_BARE = re.compile(r"\W*+(?P<key>\w+_\w+)\s*:")
_SWITCHED_OFF = re.compile(r"\s*(?:--|#|/\*)?\s+(?:--|#)")


def read_joint_file(path: Path, place: Place) -> Entries | None:
    """The keys of a joint. None for a file of checks, and for a Python file with no header, which is a module."""
    if path.suffix.lower() == ".py":
        return _python_header(path, place)
    if path.suffix.lower() != ".sql":
        try:
            keys = read_mapping(path, place)
        except ProjectError as error:
            is_no_mapping = error.diagnostics[0].code == Code.BAD_SETTING
            if is_no_mapping and _holds_only_checks(parse_yaml(read_text(path, place), place)):
                return None
            raise
        return None if _holds_only_checks(keys) else keys
    entries = Entries(place)
    problems = Diagnostics()
    text = read_text(path, place)
    lines = text.split("\n")
    number = position = 0
    for found in _COMMENT_OR_QUOTED.finditer(text):
        number, position = number + text.count("\n", position, found.start()), found.start()
        with problems.collect():
            if header := _HEADER.match(found["line"] or ""):
                lines[number] = ""
                _add_header(entries, header, place.down(number))
            elif (comment := found[0].lstrip()).startswith(("--", "/*")):
                for offset, line in enumerate(comment.split("\n")):
                    _check_comment(f" {line}" if offset else line, "--", place.down(number + offset))
    problems.raise_errors()
    body = "\n".join(lines)
    if re.sub(r"--.*|(?s:/\*.*?\*/)", "", body).strip():
        if "sql" in entries:
            message = "The file has a 'sql' header as well as SQL."
            raise ProjectError(Code.DUPLICATE_NAME, message, "Remove the header.", entries.where("sql"))
        entries.put("sql", body.lstrip("\n"), place.down(len(body) - len(body.lstrip("\n"))))
    return entries


def _holds_only_checks(document: object) -> bool:
    """Whether a YAML file among the joints is a file of checks, and no joint."""
    if isinstance(document, Items):
        return bool(document) and all(isinstance(item, Entries) and "catalog" not in item for item in document)
    return (
        isinstance(document, Entries) and bool(document.keys() & SECTIONS) and document.keys() <= {"joint", *SECTIONS}
    )


def _python_header(path: Path, place: Place) -> Entries | None:
    """The header is the comments before the first statement, which may follow a docstring."""
    entries, problems = Entries(place), Diagnostics()
    is_at_top = True
    for number, line in enumerate(read_text(path, place).split("\n")):
        is_at_top = is_at_top and not re.match(r"(import|from|def|class) ", line)
        if line.startswith("#"):
            with problems.collect():
                if is_at_top and (header := _HEADER.match(line)):
                    _add_header(entries, header, place.down(number))
                else:
                    _check_comment(line, "#", place.down(number))
    problems.raise_errors()
    return entries or None


def _add_header(entries: Entries, header: re.Match[str], place: Place) -> None:
    if section := _SECTION_OF.get(header["key"]):
        if "quality" in entries.places:
            message = f"A joint has '{header['key']}' lines or a 'quality' line, not both."
            raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one kind.", place)
        checks = entries.setdefault("quality", Entries(place)).setdefault(section, Items())
        checks.append(header["value"].strip())
        checks.places.append(place)
        return
    key, text = header["key"], header["value"].strip()
    if not (key and header["colon"]):
        raise ProjectError(Code.BAD_SYNTAX, "This header has no value.", "Write it as -- rivet:key: value", place)
    if key in entries:
        raise ProjectError(Code.DUPLICATE_NAME, f"The header '{key}' is there twice.", "Keep one.", place)
    is_free = key == "description" and not text.startswith(('"', "'"))
    parsed = Entries(place) if is_free else parse_yaml(f"value: {text}", place)
    entries.put(key, parsed.get("value", text), place, parsed.spellings.get("value"))


def _check_comment(comment: str, marker: str, place: Place) -> None:
    """Raise for a line of a comment that is not read as a header, and looks like one. `marker` starts a header."""
    if not _SWITCHED_OFF.match(comment) and (key := _key_meant(comment)):
        hint = f"Write it at the top, on a line of its own, as {marker} rivet:{key}: value\n"
        hint += f"To switch it off, start it with {marker} {marker}"
        raise ProjectError(Code.BAD_SYNTAX, "This comment looks like a header, and is not one.", hint, place)


def _key_meant(comment: str) -> str | None:
    # With no prefix, only a key that is no ordinary word tells a header from prose.
    if (bare := _BARE.match(comment)) and bare["key"] in _KEYS:
        return bare["key"]
    found = _ALMOST.match(comment)
    if not found or not get_close_matches(found["prefix"].lower(), _PREFIXES, cutoff=0.8):
        return None
    written = found["key"].lower()
    key = next(iter(get_close_matches(written, _KEYS, cutoff=0.8)), None)
    if written in StrategyKeys.__struct_fields__:
        key = key or "write_strategy"
    is_marked = found["colon"] or ":" in found["gap"] or "_" in found["key"]
    return key if is_marked else None
