"""Loads a joint project: profiles.yaml, and one joint a file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from headrace.errors import Code, Diagnostics, Place, ProjectError, suggest
from headrace.spec.documents import Entries, parse_yaml, read_mapping, read_text
from headrace.spec.functions import with_surroundings
from headrace.spec.joints.checks import build_check, declared_checks
from headrace.spec.joints.declarations import build_joint
from headrace.spec.joints.endpoints import with_endpoints
from headrace.spec.joints.files import read_joint_file
from headrace.spec.joints.layout import (
    MANIFESTS,
    REPLICATION,
    files_under,
    is_read,
    joint_files,
    misnamed,
    place_of,
    read_layout,
)
from headrace.spec.joints.names import JointNames, command_names
from headrace.spec.joints.profiles import load_profile
from headrace.spec.joints.replications import read_replication
from headrace.spec.joints.substitution import check_with_values, joint_with_values, replication_with_values
from headrace.spec.model import Joint, Pipeline, PythonJoint, Replication
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold


def load_joint_project(root: Path, profile_name: str | None, given: Mapping[str, object]) -> Pipeline:
    problems = Diagnostics()
    layout = read_layout(root, problems)
    files, quality_files = joint_files(root, layout), list(files_under(root / layout.quality))
    problems += misnamed(root, layout, [*files, *quality_files])
    if not (root / layout.profiles).is_file():
        hint = "Run in a project's folder, give --project one or a dataflow file, or start one with 'headrace init'."
        problems.error(Code.NO_PROJECT, f"There is no {layout.profiles} in {root}.", hint, Place(layout.profiles))
        problems.raise_errors()
    manifest = next((name for name in MANIFESTS if (root / name).is_file()), None)
    profile, variables = None, Variables().under(layout.vars, Place(manifest, 1), problems)
    with problems.collect():
        profile = load_profile(root, root / layout.profiles, profile_name, variables, problems)
    variables = (profile.variables if profile else variables).overridden(given, problems)

    joints: dict[str, Joint] = {}
    broken: set[str] = set()
    checks: list[tuple[str, Entries]] = []
    replications = _replications(
        root, [path for path in files if files[path] == REPLICATION], variables, broken, problems
    )
    names = JointNames({found.name or "": found.place for found in replications})
    for path in (path for path in files if is_read(path) and files[path] != REPLICATION):
        name, place, key = path.stem, place_of(root, path), None
        with problems.collect(place):
            if (entries := read_joint_file(path, place)) is None:
                continue
            name = entries.spellings.get("name") or name
            entries = joint_with_values(entries, variables, problems)
            name = entries.spellings.get("name") or name
            key = names.take(name, (entries.get("type") or files[path]) == "sink", entries.where("name"))
            with problems.collect():
                checks += ((key, found) for found in declared_checks(entries.get("quality"), entries.where("quality")))
            joints[key] = _joint(entries, name, files[path], path, root)
            if profile is None:
                broken.add(str(entries.get("catalog")))
        if key not in joints:
            broken.add(name)
        if key is None and files[path] != "sink":
            names.reserve(name, place)
    joints, checks = names.named(joints), [(names.final(key), declared) for key, declared in checks]
    for path in filter(is_read, quality_files):
        with problems.collect(place := place_of(root, path)):
            checks += _quality_file(path, place, [*joints, *broken])
    for number, (name, declared) in enumerate(checks):
        with problems.collect(declared.place):
            check = build_check(check_with_values(declared, variables, problems), name, number)
            if name in joints:
                joints[check.name] = replace(check, part_of=joints[name].label)
    if profile is None:
        broken.update(name for found in replications for name in (found.catalog, found.to))
    profile = replace(
        profile or Pipeline(root), replications=replications, variables=variables, groups=command_names(joints)
    )
    profile = replace(profile, catalogs=with_surroundings(profile.catalogs), broken=profile.broken | broken)
    return with_endpoints(replace(profile, joints=joints, diagnostics=tuple(problems)))


def _replications(
    root: Path, paths: list[Path], variables: Variables, broken: set[str], problems: Diagnostics
) -> tuple[Replication, ...]:
    found: dict[str, Replication] = {}
    for path in (path for path in paths if path.suffix.lower() in (".yaml", ".yml")):
        name, place = path.stem, place_of(root, path)
        with problems.collect(place):
            entries = replication_with_values(read_mapping(path, place), variables, problems)
            name = entries.spellings.get("name") or name
            if other := found.get(fold(name)):
                message = f"The replication '{name}' is also defined in {other.place.file}."
                raise ProjectError(Code.DUPLICATE_NAME, message, "Give one of them another 'name'.")
            found[fold(name)] = read_replication(entries, name)
        if fold(name) not in found:
            broken |= {name, f"{name}.*"}
    return tuple(found.values())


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
