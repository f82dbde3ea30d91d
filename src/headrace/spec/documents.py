"""Reads project files: text, and YAML 1.2 or JSON as plain values that remember their lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.errors import Code, Place, ProjectError

if TYPE_CHECKING:
    from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

    Node = MappingNode | ScalarNode | SequenceNode

MAX_BYTES = 8_000_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 50

_CORE = "tag:yaml.org,2002:"
_JSON_COMMENT = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#.*|://\S*|(?P<mark>//|(?<![\w*])/\*)"""


class Entries(dict[str, Any]):
    """A mapping. `places` has the line on which each value starts; `spellings` has scalars as they were written."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place
        self.places: dict[str, Place] = {}
        self.spellings: dict[str, str] = {}
        self.times: set[str] = set()
        """The keys whose text is a date or a timestamp without quotes."""
        self.written: dict[str, Any] = {}
        """The values that had variables in them, as they were before those were replaced."""

    def where(self, key: str) -> Place:
        return self.places.get(key, self.place)

    def put(self, key: str, value: object, place: Place, spelling: str | None = None) -> None:
        self[key] = value
        self.places[key] = place
        if spelling is not None:
            self.spellings[key] = spelling

    def without(self, *keys: str) -> Entries:
        rest = Entries(self.place)
        for key in self:
            if key not in keys:
                rest.put(key, self[key], self.where(key), self.spellings.get(key))
        rest.written = {key: value for key, value in self.written.items() if key in rest}
        return rest

    def only(self, *keys: str) -> Entries:
        return self.without(*(key for key in self if key not in keys))

    def keep_spelling(self, *keys: str) -> None:
        """Take numbers and booleans under `keys` as the text that was written: the table `2025`, the password `007`."""
        for key in keys:
            if self.get(key) is not None and key in self.spellings:
                self[key] = self.spellings[key]


class Items(list[Any]):
    """A list. `places` and `spellings` are as those of `Entries`, by position."""

    def __init__(self) -> None:
        super().__init__()
        self.places: list[Place] = []
        self.spellings: list[str | None] = []

    def add(self, value: object, place: Place, spelling: str | None = None) -> None:
        self.append(value)
        self.places.append(place)
        self.spellings.append(spelling)


def read_text(path: Path, place: Place) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        hint = "Check that it exists and that you may read it."
        raise ProjectError(Code.NO_PROJECT, f"The file cannot be read: {error.strerror}.", hint, place) from error
    if len(data) > MAX_BYTES:
        raise _over_limit(f"is larger than {MAX_BYTES:,} bytes", place)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start)
        raise ProjectError(Code.BAD_SYNTAX, "The file is not UTF-8.", "Save it as UTF-8.", place.down(line)) from error
    if "\0" in text:
        raise ProjectError(Code.BAD_SYNTAX, "The file holds a NUL character.", "Save it as UTF-8 text.", place)
    return re.sub("\r\n?", "\n", text)


def read_mapping(path: Path, place: Place) -> Entries:
    text = read_text(path, place)
    try:
        document = as_mapping(parse_yaml(text, place), "The file", place)
    except ProjectError:
        _check_no_comment(text, place)
        raise
    if path.suffix.lower() == ".json":
        # A comment may pass for the start of a key.
        _check_no_comment(text, place)
    return document


def _check_no_comment(text: str, place: Place) -> None:
    """Raise if a file has a comment as JavaScript writes it. In YAML, only one on a line of its own counts."""
    is_json = text.lstrip().startswith(("{", "/"))
    for found in re.finditer(_JSON_COMMENT if is_json else r"(?m)^ *(?P<mark>//)", text):
        if found["mark"]:
            message = f"A comment cannot start with {found['mark']}."
            hint = "JSON has no comments. Remove it, or start it with #, as in YAML."
            raise ProjectError(Code.BAD_SYNTAX, message, hint, place.down(text.count("\n", 0, found.start())))


def as_mapping(value: object, what: str, place: Place) -> Entries:
    if value is None:
        return Entries(place)
    if not isinstance(value, Entries):
        raise ProjectError(Code.BAD_SETTING, f"{what} must be a mapping.", "Write it as 'key: value' lines.", place)
    return value


def listed(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """A list of names, which may be written as one text with commas."""
    return tuple(name.strip() for name in names.split(",")) if isinstance(names, str) else tuple(names or ())


def parse_yaml(text: str, place: Place) -> Any:
    """Parse YAML or JSON. `place` is that of the text's first line."""
    return _documents(text, place, is_stream=False)[0]


def parse_yaml_documents(text: str, place: Place) -> list[Any]:
    """Parse YAML with any number of documents, between which `---` stands."""
    return _documents(text, place, is_stream=True)


def _documents(text: str, place: Place, *, is_stream: bool) -> list[Any]:
    # A copy has no file to parse.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    loader = YAML(typ="safe", pure=True)
    loader.max_depth = MAX_DEPTH
    try:
        roots = list(loader.compose_all(text)) if is_stream else [loader.compose(text)]
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        if "maximum depth" in str(error):
            raise _over_limit(f"nests deeper than {MAX_DEPTH} levels", place) from None
        # The library's own message quotes the line, which may hold a password.
        mark, problem = None, "it has a character out of place"
        if isinstance(error, MarkedYAMLError):
            mark, problem = error.problem_mark or error.context_mark, re.sub(" alias .*", " alias", str(error.problem))
        hint = "Check the indentation, and put a value in quotes if it holds ': ' or ' #' or starts with a symbol."
        if mark and re.search(r"\*\s*$", text[: mark.index + 1]):
            hint = 'Put a value that starts with * in quotes, as in - "* EXCLUDE (email)".'
        where = place.down(mark.line if mark else 0)
        raise ProjectError(Code.BAD_SYNTAX, f"This is not valid YAML: {problem}.", hint, where) from None
    sizes = [_expanded_size(root, {}) for root in roots if root is not None]
    if sum(size[0] for size in sizes) > MAX_VALUES or sum(size[1] for size in sizes) > 4 * MAX_BYTES:
        raise _over_limit(f"has more than {MAX_VALUES:,} values, with its aliases expanded", place)
    return [None if root is None else _Builder(place).value(root, 0) for root in roots]


def _expanded_size(node: Node, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Count values and characters with aliases expanded. Each node is measured once."""
    if node.id == "scalar":
        return 1, len(node.value)
    if id(node) not in known:
        # A node that is met again before it is measured holds itself.
        known[id(node)] = MAX_VALUES, 0
        children = (part for pair in node.value for part in pair) if node.id == "mapping" else node.value
        sizes = [_expanded_size(child, known) for child in children]
        known[id(node)] = min(1 + sum(size[0] for size in sizes), MAX_VALUES + 1), sum(size[1] for size in sizes)
    return known[id(node)]


class _Builder:
    def __init__(self, origin: Place) -> None:
        self.origin = origin

    def place(self, node: Node) -> Place:
        is_block = getattr(node, "style", None) in ("|", ">")
        return self.origin.down(node.start_mark.line + 1 if is_block else node.start_mark.line)

    def value(self, node: Node, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _over_limit(f"nests deeper than {MAX_DEPTH} levels", self.place(node))
        if not str(node.tag).startswith(_CORE) or "python/" in str(node.tag):
            hint = "Put the value in quotes."
            raise ProjectError(Code.BAD_SYNTAX, "A value starts with '!', as a YAML tag does.", hint, self.place(node))
        if node.id == "mapping":
            return self._mapping(node, depth)
        if node.id == "sequence":
            items = Items()
            for child in node.value:
                items.add(self.value(child, depth + 1), self.place(child), _spelling(child))
            return items
        return _scalar(node)

    def _mapping(self, node: Node, depth: int) -> Entries:
        entries, merged = Entries(self.place(node)), []
        for key, child in node.value:
            name, value = _spelling(key), self.value(child, depth + 1)
            if str(key.tag) == f"{_CORE}merge":
                merged += value if isinstance(value, Items) else [value]
            elif name is None:
                raise ProjectError(Code.BAD_SYNTAX, "A key must be text.", "Put it in quotes.", self.place(key))
            elif name in entries:
                raise ProjectError(
                    Code.DUPLICATE_NAME, f"The key '{name}' is there twice.", "Keep one.", self.place(key)
                )
            else:
                place = self.place(child if child.id == "scalar" and child.value else key)
                entries.put(name, value, place, _spelling(child))
                if str(child.tag) == f"{_CORE}timestamp":
                    entries.times.add(name)
        for base in (as_mapping(value, "What '<<' merges", entries.place) for value in merged):
            for name in base:
                if name not in entries:
                    entries.put(name, base[name], base.where(name), base.spellings.get(name))
                    entries.times |= base.times & {name}
        return entries


def _spelling(node: Node) -> str | None:
    if node.id != "scalar":
        return None
    # JSON writes an emoji as two escapes, which YAML leaves unpaired.
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _scalar(node: Node) -> object:
    text, kind = _spelling(node) or "", str(node.tag).removeprefix(_CORE)
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind == "int" and re.fullmatch(r"[-+]?\d[\d_]{0,99}", text):
        return int(text.replace("_", ""))
    if kind == "float" and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return float(text)
    return text


def _over_limit(problem: str, place: Place) -> ProjectError:
    return ProjectError(
        Code.OVER_LIMIT, f"The file {problem}, which is Headrace's limit.", "Split or simplify it.", place
    )
