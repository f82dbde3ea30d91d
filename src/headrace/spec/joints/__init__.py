"""Loads a joint project: profiles.yaml, and one joint a file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from headrace.contract import Options, parse_options
from headrace.errors import Code, Diagnostics, Place, ProjectError, suggest
from headrace.spec.documents import Entries, parse_yaml, read_mapping, read_text
from headrace.spec.joints.checks import build_check, declared_checks
from headrace.spec.joints.declarations import build_joint
from headrace.spec.joints.files import SUFFIXES, read_joint_file
from headrace.spec.joints.profiles import Profile, load_profile
from headrace.spec.model import Joint, Pipeline, PythonJoint
from headrace.sql.quoting import fold

MANIFESTS = ("headrace.yaml", "rivet.yaml")


class Layout(Options, frozen=True, kw_only=True):
    profiles: str = "profiles.yaml"
    sources: str = "sources"
    joints: str = "joints"
    sinks: str = "sinks"
    quality: str = "quality"
    tests: str = "tests"


def load_joint_project(root: Path, profile_name: str | None) -> Pipeline:
    problems = Diagnostics()
    layout = _layout(root, problems)
    if not (root / layout.profiles).is_file():
        hint = "Run in a project's folder, give --project one or a dataflow file, or start one with 'headrace init'."
        problems.error(Code.NO_PROJECT, f"There is no {layout.profiles} in {root}.", hint, Place(layout.profiles))
        problems.raise_errors()
    profile = Profile()
    broken: set[str] = set()
    has_profile = False
    with problems.collect():
        profile = load_profile(root / layout.profiles, _place(root, root / layout.profiles), profile_name, problems)
        has_profile = True

    joints: dict[str, Joint] = {}
    places: dict[str, Place] = {}
    checks: list[tuple[str, Entries]] = []
    for path, kind in _joint_files(root, layout):
        name, place = path.stem, _place(root, path)
        with problems.collect(place):
            if (entries := read_joint_file(path, place)) is None:
                continue
            name = entries.spellings.get("name") or name
            if fold(name) in places:
                message = f"The joint '{name}' is also defined in {places[fold(name)].file}."
                raise ProjectError(
                    Code.DUPLICATE_NAME, message, "Give one of them another 'name'.", entries.where("name")
                )
            places[fold(name)] = place
            with problems.collect():
                checks += ((name, found) for found in declared_checks(entries.get("quality"), entries.where("quality")))
            joints[name] = _joint(entries, name, kind, path, root)
            if not has_profile:
                broken.add(str(entries.get("catalog")))
        if name not in joints:
            broken.add(name)
    for path in _files_under(root / layout.quality):
        with problems.collect(place := _place(root, path)):
            checks += _quality_file(path, place, [*joints, *broken])
    for number, (name, declared) in enumerate(checks):
        with problems.collect(declared.place):
            check = build_check(declared, name, number)
            joints |= {check.name: check} if name in joints else {}
    return Pipeline(
        root, profile.catalogs, joints, profile.engines, tuple(problems), frozenset(broken | profile.broken)
    )


def _joint(entries: Entries, name: str, kind: str, path: Path, root: Path) -> Joint:
    if path.suffix.lower() != ".py" or "function" in entries:
        return build_joint(entries, name, "python" if "function" in entries and kind == "sql" else kind)
    # From the project's folder, so that the file can import the project's other modules.
    parts = path.with_suffix("").relative_to(root).parts if path.is_relative_to(root) else ("",)
    is_importable = all(part.isidentifier() for part in parts)
    entries["function"] = f"{'.'.join(parts) if is_importable else path.stem}:transform"
    joint = build_joint(entries, name, "python")
    return replace(joint, folder=str(path.parent)) if isinstance(joint, PythonJoint) and not is_importable else joint


def _quality_file(path: Path, place: Place, joints: list[str]) -> list[tuple[str, Entries]]:
    name = next((name for name in joints if fold(name) == fold(path.stem)), None)
    if name is None or path.suffix.lower() not in (".yaml", ".yml"):
        message = f"A file of checks is YAML, and is named after its joint. There is no joint for '{path.name}'."
        raise ProjectError(Code.UNKNOWN_NAME, message, suggest(path.stem, joints))
    return [(name, found) for found in declared_checks(parse_yaml(read_text(path, place), place), place)]


def _layout(root: Path, problems: Diagnostics) -> Layout:
    present = [name for name in MANIFESTS if (root / name).is_file()]
    if len(present) > 1:
        problems.error(Code.DUPLICATE_NAME, f"{present[0]} is there too.", "Keep one of them.", Place(present[1], 1))
    for name in present:
        with problems.collect():
            entries = read_mapping(root / name, Place(name, 1))
            layout = parse_options(Layout, entries, name, entries.where)
            for key in ("sources", "joints", "sinks"):
                # A default name may stand for a folder that is empty, which version control does not keep.
                if getattr(layout, key).strip("./") != key and not (root / getattr(layout, key)).is_dir():
                    message = f"The folder '{getattr(layout, key)}' does not exist."
                    problems.error(Code.NO_PROJECT, message, f"Create it, or correct '{key}'.", entries.where(key))
            return layout
    return Layout()


def _joint_files(root: Path, layout: Layout) -> list[tuple[Path, str]]:
    """Where one folder lies inside another, the inner one gives a file its type."""
    folders = [(root / layout.joints, "sql"), (root / layout.sources, "source"), (root / layout.sinks, "sink")]
    others = [root / name for name in (*MANIFESTS, layout.profiles, layout.quality, layout.tests)]
    kinds: dict[Path, str] = {}
    for folder, kind in sorted(folders, key=lambda entry: len(entry[0].parts)):
        kinds |= {path: kind for path in _files_under(folder) if not any(map(path.is_relative_to, others))}
    return list(kinds.items())


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not folder.is_dir() or folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files_under(path, (*above, folder.resolve()))
        elif path.suffix.lower() in SUFFIXES:
            yield path


def _place(root: Path, path: Path) -> Place:
    return Place(path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path), 1)
