"""Loads a joint project: profiles.yaml, and one joint a file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.spec.documents import Entries, read_mapping
from headrace.spec.functions import with_surroundings
from headrace.spec.joints.declarations import build_joint
from headrace.spec.joints.endpoints import with_endpoints
from headrace.spec.joints.files import read_joint_file
from headrace.spec.joints.layout import (
    MANIFESTS,
    REPLICATION,
    files_under,
    is_of_rivet,
    is_read,
    joint_files,
    misnamed,
    place_of,
    read_layout,
)
from headrace.spec.joints.names import JointNames, command_names
from headrace.spec.joints.profile_files import home_profiles, read_profile
from headrace.spec.joints.profiles import load_profile
from headrace.spec.joints.quality import Declared, checks_in, checks_in_file, with_checks
from headrace.spec.joints.replications import read_replication
from headrace.spec.joints.rivet_catalogs import with_tables_named
from headrace.spec.joints.rivet_differences import differences
from headrace.spec.joints.rivet_engines import OWN_TYPES, with_one_engine
from headrace.spec.joints.rivet_keys import in_own_keys
from headrace.spec.joints.substitution import joint_with_values, replication_with_values
from headrace.spec.model import Joint, Pipeline, PythonJoint, Replication, SinkJoint, SourceJoint
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold


def load_joint_project(root: Path, profile_name: str | None, given: Mapping[str, object]) -> Pipeline:
    """Load a project. One of Rivet takes the profiles in the home folder too, but only if it names what it lacks."""
    pipeline = _load(root, profile_name, given, None)
    if is_of_rivet(root) and _lacks_something(pipeline) and (home := home_profiles()):
        return _load(root, profile_name, given, home)
    return pipeline


def _lacks_something(pipeline: Pipeline) -> bool:
    joints = pipeline.joints.values()
    catalogs = {joint.catalog for joint in joints if isinstance(joint, SourceJoint | SinkJoint)}
    engines = {*OWN_TYPES, *(engine.name for engine in pipeline.engines)}
    return (
        not catalogs <= {*pipeline.catalogs, *pipeline.broken}
        or any(joint.engine and str(joint.engine) not in engines for joint in joints)
        or any(found.code == Code.UNKNOWN_NAME and found.severity == "error" for found in pipeline.diagnostics)
    )


def _load(root: Path, profile_name: str | None, given: Mapping[str, object], home: Path | None) -> Pipeline:
    problems = Diagnostics()
    layout = read_layout(root, problems)
    files = joint_files(root, layout)
    quality_files = [path for folder in layout.quality_folders for path in files_under(root / folder)]
    problems += misnamed(root, layout, [*files, *quality_files])
    if not (root / layout.profiles).exists():
        hint = "Run in a project's folder, give --project one or a dataflow file, or start one with 'headrace init'."
        problems.error(Code.NO_PROJECT, f"There is no {layout.profiles} in {root}.", hint, Place(layout.profiles))
        problems.raise_errors()
    manifest = next((name for name in MANIFESTS if (root / name).is_file()), None)
    profile, variables = None, Variables().under(layout.vars, Place(manifest, 1), problems)
    with problems.collect():
        profile = load_profile(
            root, read_profile(root, root / layout.profiles, profile_name, home), variables, problems
        )
    variables = (profile.variables if profile else variables).overridden(given, problems)

    joints: dict[str, Joint] = {}
    broken: set[str] = set()
    checks: list[Declared] = []
    by_stem: dict[Path, str] = {}
    replications = _replications(
        root, [path for path in files if files[path] == REPLICATION], variables, broken, problems
    )
    names = JointNames({found.name or "": found.place for found in replications})
    for path in (path for path in files if is_read(path) and files[path] != REPLICATION):
        name, place, key = path.stem, place_of(root, path), None
        with problems.collect(place):
            if (entries := read_joint_file(path, place)) is None:
                if path.suffix.lower() != ".py":
                    quality_files.append(path)
                continue
            name = entries.spellings.get("name") or name
            entries = joint_with_values(in_own_keys(entries, problems), variables, problems)
            name = entries.spellings.get("name") or name
            key = names.take(name, (entries.get("type") or files[path]) == "sink", entries.where("name"))
            by_stem[path.with_suffix("")] = key
            with problems.collect():
                checks += checks_in(entries.get("quality"), entries.where("quality"), key)
            joints[key] = _joint(entries, name, files[path], path, root)
            if profile is None:
                broken.add(str(entries.get("catalog")))
        if key not in joints:
            broken.add(name)
        if key is None and files[path] != "sink":
            names.reserve(name, place)
    joints, checks = names.named(joints), [replace(check, joint=names.final(check.joint)) for check in checks]
    for path in filter(is_read, quality_files):
        with problems.collect(place := place_of(root, path)):
            beside = by_stem.get(path.with_suffix(""))
            checks += checks_in_file(path, place, [*joints, *broken], beside and names.final(beside))
    joints = with_checks(joints, checks, variables, problems)
    if profile is None:
        broken.update(name for found in replications for name in (found.catalog, found.to))
    pipeline = replace(profile or Pipeline(root), joints=joints, replications=replications, variables=variables)
    pipeline = with_tables_named(with_one_engine(pipeline, problems), is_of_rivet=is_of_rivet(root))
    problems += differences(pipeline, layout, profile_name)
    pipeline = replace(pipeline, catalogs=with_surroundings(pipeline.catalogs), broken=pipeline.broken | broken)
    return with_endpoints(replace(pipeline, groups=command_names(joints), diagnostics=tuple(problems)))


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
