"""Finds the files of tests, and reads each test with those that it extends."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, Items, as_mapping, listed, parse_yaml_documents, read_text
from headrace.spec.joints.layout import ManifestKeys, files_under, is_test, place_of, read_layout
from headrace.spec.keys import check_known, placed, read_tags
from headrace.spec.model import Pipeline
from headrace.spec.offline.fixtures import read_fixture
from headrace.spec.offline.model import Compare, Leeway, OfflineTest, Scope, Target

_Tolerance = Annotated[float, Meta(ge=0, le=1e300)] | None
_NANOSECONDS = {"us": 10**3, "ms": 10**6, "s": 10**9, "": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}


class OfflineTestKeys(Options, frozen=True, kw_only=True):
    name: str | None = None
    description: str | None = None
    tags: str | list[Any] | None = None
    extends: str | None = None
    target: str | None = None
    targets: dict[str, Any] | None = None
    scope: Scope | None = None
    engine: str | None = None
    inputs: dict[str, Any] | None = None
    expected: Any = None
    compare: Compare = "exact"
    compare_function: str | None = None
    options: dict[str, Any] | None = None


class TargetKeys(Options, frozen=True, kw_only=True):
    expected: Any = None


class LeewayKeys(Options, frozen=True, kw_only=True):
    ignore_columns: str | list[str] | None = None
    null_equals_null: bool = True
    float_atol: _Tolerance = None
    tolerance: _Tolerance = None
    float_rtol: _Tolerance = None
    relative_tolerance: _Tolerance = None
    timestamp_tolerance: str | None = None
    sort_by: str | list[str] | None = None
    """Rivet pairs unordered rows by these columns. Headrace finds the pairs without them."""


def read_tests(pipeline: Pipeline) -> list[OfflineTest]:
    """Return all tests of a project, in the order of their files. Raises for every mistake in those."""
    if pipeline.path is None:
        raise ProjectError(Code.USAGE, "A copy has no tests.", "Load a project, and test that.")
    root, is_of_dataflows = pipeline.root, pipeline.connections is not None
    layout = ManifestKeys() if is_of_dataflows else read_layout(root, Diagnostics())
    folder = root / layout.tests
    if is_of_dataflows and pipeline.path.is_file() and (folder / pipeline.path.stem).is_dir():
        folder /= pipeline.path.stem
    beside_joints = () if is_of_dataflows else filter(is_test, files_under(root / layout.joints))

    problems, declared, paths = Diagnostics(), dict[str, Entries](), dict[str, Path]()
    for path in dict.fromkeys([*files_under(folder), *beside_joints]):
        with problems.collect(place_of(root, path)):
            for entries in _declared_in(path, place_of(root, path)):
                if other := declared.get(name := entries["name"]):
                    message = f"The test '{name}' is also defined at {other.place}."
                    raise ProjectError(Code.DUPLICATE_NAME, message, "Give each its own 'name'.", entries.place)
                declared[name], paths[name] = entries, path
    problems.raise_errors()

    # Rivet takes the path of a file from the project's folder.
    folders = {place_of(root, path).file: (root, root / layout.fixtures, path.parent) for path in paths.values()}
    extended, tests = {entries.get("extends") for entries in declared.values()}, []
    for name, own in declared.items():
        with problems.collect(own.place):
            entries = _with_bases(own, declared, ())
            if name not in extended or entries.keys() & {"target", "targets"}:
                tests.append(_test(entries, own, paths[name], folders))
    Diagnostics(dict.fromkeys(problems)).raise_errors()
    return tests


def _declared_in(path: Path, place: Place) -> Iterator[Entries]:
    """Yield the tests of a file, which are its documents or the items of a list."""
    if not is_test(path):
        is_yaml = re.search(r"\.(ya?ml|ymal|test)(\.txt)?$", path.name, re.IGNORECASE)
        if is_yaml and re.search(r"(?m)^(- |  )?(targets?|extends):", read_text(path, place)):
            hint = f"Name it {path.name.split('.')[0]}.test.yaml; or, to leave it out, start its name with a dot."
            raise ProjectError(Code.NO_PROJECT, f"The file '{path.name}' is not read under this name.", hint)
        return
    found: list[tuple[object, Place]] = []
    for document in parse_yaml_documents(read_text(path, place), place):
        found += placed(document) if isinstance(document, Items) else [(document, place)]
    if not (found := [(value, where) for value, where in found if value is not None]):
        raise ProjectError(Code.BAD_SETTING, "The file has no test.", "Write one, or remove the file.")
    for value, where in found:
        entries = as_mapping(value, "A test", where)
        entries.keep_spelling("name", "description", "tags", "extends", "target", "engine")
        parse_options(OfflineTestKeys, entries, "a test", entries.where)
        entries["name"] = entries.get("name") or path.stem[: -len(".test")]
        yield entries


def _with_bases(own: Entries, declared: Mapping[str, Entries], heirs: tuple[str, ...]) -> Entries:
    """Return a test's keys over those of the test that it extends. Inputs are merged by joint."""
    if (name := own.get("extends")) is None:
        return own
    check_known("test", name, declared, own.where("extends"), Code.UNKNOWN_NAME)
    if name in (heirs := (*heirs, own["name"])):
        message = f"These tests extend each other in a cycle: {' -> '.join([*heirs, name])}."
        raise ProjectError(Code.CYCLE, message, "Remove one 'extends'.", own.where("extends"))
    base = _with_bases(declared[name], declared, heirs)
    replaced = {"targets": ("target", "expected"), "target": ("targets",), "compare": ("compare_function",)}
    if own.get("compare") == "custom":
        del replaced["compare"]
    entries = _over(base.without(*(key for given in own for key in replaced.get(given, ()))), own)
    entries["inputs"] = _over(_inputs(base), _inputs(own))
    return entries


def _over(base: Entries, own: Entries) -> Entries:
    merged = Entries(own.place)
    for layer in (base, own):
        for key in layer:
            merged.put(key, layer[key], layer.where(key), layer.spellings.get(key))
    return merged


def _inputs(entries: Entries) -> Entries:
    return as_mapping(entries.get("inputs"), "'inputs'", entries.where("inputs"))


def _test(entries: Entries, own: Entries, path: Path, folders: Mapping[str | None, Sequence[Path]]) -> OfflineTest:
    keys = parse_options(OfflineTestKeys, entries, "a test", entries.where)
    if (keys.compare == "custom") != (keys.compare_function is not None):
        message, hint = "'compare: custom' and 'compare_function' go together.", "Give both, or neither."
        where = entries.where("compare_function" if keys.compare_function else "compare")
        raise ProjectError(Code.BAD_SETTING, message, hint, where)
    given, inputs, problems = _inputs(entries), {}, Diagnostics()
    for name, place in given.places.items():
        with problems.collect(place):
            inputs[name] = read_fixture(given[name], place, folders[place.file], is_input=True)
    with problems.collect():
        targets = tuple(_targets(entries, folders))
    with problems.collect():
        leeway = _leeway(as_mapping(entries.get("options"), "'options'", entries.where("options")))
    problems.raise_errors()
    return OfflineTest(
        name=entries["name"],
        path=Path(os.path.realpath(path)),
        place=entries.place,
        settings=entries,
        targets=targets,
        inputs=inputs,
        inherited=frozenset(given.keys() - _inputs(own).keys()),
        scope=keys.scope,
        compare=keys.compare,
        function=keys.compare_function,
        leeway=leeway,
        tags=read_tags(entries),
        engine=keys.engine,
        description=keys.description,
    )


def _targets(entries: Entries, folders: Mapping[str | None, Sequence[Path]]) -> Iterator[Target]:
    """Yield the targets. Beside `targets`, a `target` can only repeat one of them."""
    several = as_mapping(entries.get("targets"), "'targets'", entries.where("targets"))
    owners = {}
    for name, place in several.places.items():
        owners[name] = keys = as_mapping(several[name], f"The target '{name}'", place)
        parse_options(TargetKeys, keys, "an entry of 'targets'", keys.where)
    if "expected" in entries and several:
        hint = "Put it under its joint in 'targets'."
        raise ProjectError(Code.BAD_SETTING, "'expected' does not go with 'targets'.", hint, entries.where("expected"))
    if several and entries.get("target"):
        check_known("entry of 'targets' for", entries["target"], several, entries.where("target"), Code.UNKNOWN_NAME)
    if not several and not entries.get("target"):
        raise ProjectError(Code.BAD_SETTING, "The test has no 'target'.", "Name the joint or dataflow that it tests.")
    for name, keys in (owners or {entries["target"]: entries}).items():
        expected, place = None, keys.where("expected")
        if "expected" in keys:
            expected = read_fixture(keys["expected"], place, folders[place.file], is_input=False)
        yield Target(name, expected, several.where(name) if several else entries.where("target"))


def _leeway(entries: Entries) -> Leeway:
    entries.keep_spelling("timestamp_tolerance")
    keys = parse_options(LeewayKeys, entries, "a test's options", entries.where)

    def either(first: str, second: str) -> Decimal | None:
        stated = [getattr(keys, key) for key in (first, second) if getattr(keys, key) is not None]
        if len(set(stated)) > 1:
            message = f"'{first}' and '{second}' are one option, and differ."
            raise ProjectError(Code.BAD_SETTING, message, "Keep one.", entries.where(second))
        return Decimal(repr(stated[0])) if stated else None

    span = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(us|ms|s|m|h|)", (keys.timestamp_tolerance or "0").strip())
    if not span:
        message, hint = "'timestamp_tolerance' is not a length of time.", "Write it as 10us, 500ms, 2s, 5m or 1h."
        raise ProjectError(Code.BAD_SETTING, message, hint, entries.where("timestamp_tolerance"))
    return Leeway(
        ignored=listed(keys.ignore_columns),
        null_equals_null=keys.null_equals_null,
        absolute=either("float_atol", "tolerance"),
        relative=either("float_rtol", "relative_tolerance"),
        nanoseconds=int(Decimal(span[1]) * _NANOSECONDS[span[2]]),
    )
