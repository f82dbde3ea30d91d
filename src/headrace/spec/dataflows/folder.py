"""Loads a DataCoolie project: `datacoolie.yml`, a folder of metadata files, and one environment's overlay."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from headrace.errors import Code, Diagnostics, Place, ProjectError, suggest, tuning_notice
from headrace.options import Options, parse_options
from headrace.spec.dataflows import SECTIONS, check_document, check_format, load_dataflows
from headrace.spec.dataflows.home import Home
from headrace.spec.dataflows.overlays import with_overlay
from headrace.spec.documents import Entries, as_mapping, read_mapping, read_text
from headrace.spec.joints.layout import files_under, place_of
from headrace.spec.keys import entries_at, mappings, placed
from headrace.spec.model import Pipeline
from headrace.spec.substitution import items_of

_ENVIRONMENTS = "environments"
_SUFFIXES = (".json", ".yaml", ".yml")


class ProjectKeys(Options, frozen=True, kw_only=True):
    name: str


class ManifestKeys(Options, frozen=True, kw_only=True):
    schema_version: Literal[1] = 1
    project: ProjectKeys | None = None
    components: dict[Literal["metadata", "sql", "functions"], Any] | None = None
    environments: dict[str, Any] | None = None


class ComponentKeys(Options, frozen=True, kw_only=True):
    path: str = "metadata"
    output: Any = None
    packaging: str | None = None


class EnvironmentKeys(Options, frozen=True, kw_only=True):
    platform: str = "local"
    deployment_path: str | None = None


def load_dataflow_folder(manifest: Path, environment: str | None, given: Mapping[str, object]) -> Pipeline:
    root, problems = manifest.parent, Diagnostics()
    home, document = Home(root), Entries(Place(manifest.name, 1))
    with problems.collect(document.place):
        entries = read_mapping(manifest, document.place)
        parse_options(ManifestKeys, entries, manifest.name, entries.where)
        components = as_mapping(entries.get("components"), "'components'", entries.where("components"))
        metadata, sql, functions = (
            _folders(root, components, name, problems) for name in ("metadata", "sql", "functions")
        )
        home, folder = Home(root, sql, functions), metadata[0] if metadata else root / "metadata"
        if len(metadata) > 1 or not folder.is_dir():
            message = f"The metadata must be one folder, and '{place_of(root, folder).file}' is not that."
            raise ProjectError(Code.NO_PROJECT, message, "Create it, or correct 'components.metadata.path'.")
        environment = _chosen(entries, environment, problems)
        joined = _joined(root, folder, document.place, problems)
        overlay = _overlay_of(root, folder / _ENVIRONMENTS, environment) if environment else None
        document = with_overlay(joined, _read(root, overlay)) if overlay else joined
    return load_dataflows(document, home, given, problems)


def _folders(root: Path, components: Entries, name: str, problems: Diagnostics) -> tuple[Path, ...]:
    """Return the folders of a component, which is a path, a mapping, or a list of those."""
    if (declared := components.get(name)) is None:
        return ()
    items = declared if isinstance(declared, list) else items_of([(declared, None, components.where(name))])
    folders = []
    for entries in mappings(items, f"The component '{name}'", problems, short="path"):
        folders.append(root / parse_options(ComponentKeys, entries, "a component", entries.where).path)
        problems += (tuning_notice(key, entries.where(key)) for key in entries.without("path"))
    return tuple(folders)


def _chosen(manifest: Entries, name: str | None, problems: Diagnostics) -> str | None:
    """Return the environment that `name` picks; with no name, the only one or `default`."""
    declared = as_mapping(manifest.get(_ENVIRONMENTS), "'environments'", manifest.where(_ENVIRONMENTS))
    if name is None and not declared:
        return None
    if name is None and len(declared) == 1:
        name = next(iter(declared))
    if (name or "default") not in declared:
        message = f"There is no environment '{name}'." if name else "The project has several environments."
        hint = f"{suggest(name or '', declared)} Pick one with --profile or HEADRACE_PROFILE."
        raise ProjectError(Code.UNKNOWN_NAME, message, hint, declared.place)
    name = name or "default"
    entries = as_mapping(declared[name], f"The environment '{name}'", declared.where(name))
    parse_options(EnvironmentKeys, entries, "an environment", entries.where)
    problems += (tuning_notice(key, entries.where(key)) for key in entries if entries[key] != "local")
    return name


def _joined(root: Path, folder: Path, place: Place, problems: Diagnostics) -> Entries:
    """Return the files of the metadata folder as one document. Their sections follow each other."""
    document = entries_at(place, **{section: items_of([]) for section in SECTIONS})
    for path in sorted(files_under(folder), key=lambda path: path.as_posix().casefold()):
        if _ENVIRONMENTS in (part.casefold() for part in path.relative_to(folder).parts):
            continue
        with problems.collect(place_of(root, path)):
            check_format(path)
            if path.suffix.lower() in _SUFFIXES:
                check_document(part := _read(root, path))
                _add(document, part)
    return document


def _read(root: Path, path: Path) -> Entries:
    """Read metadata or an overlay. An empty JSON file is a failed export: without it, other tables may be written."""
    place = place_of(root, path)
    if path.suffix.lower() == ".json" and not read_text(path, place).strip():
        raise ProjectError(Code.BAD_SYNTAX, "The file is empty.", "Restore it, or delete it.", place)
    return read_mapping(path, place)


def _add(document: Entries, part: Entries) -> None:
    for key, value in part.items():
        if key in SECTIONS:
            items = [*placed(document[key]), *placed(value)]
            document[key] = items_of([(item, None, place) for item, place in items])
        elif key not in document:
            document.put(key, value, part.where(key), part.spellings.get(key))
        elif document[key] != value and key != "$schema":
            message = f"'{key}' has another value in {document.where(key).file}."
            raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one.", part.where(key))


def _overlay_of(root: Path, folder: Path, environment: str) -> Path | None:
    """Return the environment's overlay, if it has one. A file that just misses its name is an error."""
    if (overlay := folder / f"{environment}.json").is_file():
        return overlay
    for path in files_under(folder):
        if path.stem.casefold() == environment.casefold() and path.suffix.lower() in _SUFFIXES:
            message = f"The file '{path.name}' is not read under this name."
            raise ProjectError(Code.NO_PROJECT, message, f"Make it {overlay.name}.", place_of(root, path))
    return None
