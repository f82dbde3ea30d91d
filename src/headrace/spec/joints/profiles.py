"""profiles.yaml: the catalogs and engines of one profile."""

import os
from pathlib import Path
from typing import Any

from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.options import Options, parse_options
from headrace.secrets import SECRET_KEYS, remember
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.environment import expanded
from headrace.spec.joints import rivet_catalogs, rivet_engines
from headrace.spec.keys import check_known, mappings, placed
from headrace.spec.model import Catalog, Engine, Pipeline
from headrace.spec.variables import Variables


class ProfileKeys(Options, frozen=True, kw_only=True):
    catalogs: dict[str, Any] | list[Any] = {}  # noqa: RUF012
    engines: list[Any] = []  # noqa: RUF012
    default_engine: str | None = None
    vars: Any = None


class EngineKeys(Options, frozen=True, kw_only=True):
    name: str
    type: str
    catalogs: tuple[str, ...] | None = None


def chosen_profile(given: str | None) -> str | None:
    """The profile that a call names, or else the one that the environment does."""
    return given or os.environ.get("HEADRACE_PROFILE") or None


def load_profile(root: Path, entries: Entries, variables: Variables, problems: Diagnostics) -> Pipeline:
    """A pipeline that has the profile's catalogs and engines, its `vars` over `variables`, and no joint yet."""
    with problems.collect():
        parse_options(ProfileKeys, entries, "a profile", entries.where)

    catalogs: dict[str, Catalog] = {}
    broken = set()
    for catalog_name, value, where in _declared_catalogs(entries.get("catalogs"), problems):
        with problems.collect(where):
            if catalog_name in catalogs:
                raise ProjectError(Code.DUPLICATE_NAME, f"The catalog '{catalog_name}' is there twice.", "Keep one.")
            catalogs[catalog_name] = _catalog(
                catalog_name, as_mapping(value, f"The catalog '{catalog_name}'", where), problems
            )
        if catalog_name not in catalogs:
            broken.add(catalog_name)
    engines: tuple[Engine, ...] = (Engine(),)
    with problems.collect():
        engines = _engines(entries, {*catalogs, *broken}, problems)
    variables = variables.under(entries.get("vars"), entries.where("vars"), problems)
    return Pipeline(root, catalogs, engines=engines, broken=frozenset(broken), variables=variables)


def _declared_catalogs(declared: object, problems: Diagnostics) -> list[tuple[str, object, Place]]:
    if isinstance(declared, Entries):
        return [(name, value, declared.where(name)) for name, value in declared.items()]
    found: list[tuple[str, object, Place]] = []
    for value, place in placed(declared):
        if isinstance(value, Entries) and value.spellings.get("name"):
            del value["name"]
            found.append((value.spellings["name"], value, place))
        else:
            problems.error(Code.BAD_SETTING, "A catalog in a list needs a name.", "Add 'name'.", place)
    return found


def _catalog(name: str, entries: Entries, notices: Diagnostics) -> Catalog:
    unset = Diagnostics()
    options = _flattened(entries, ("type",), unset)
    kind = expanded(entries.get("type"), entries.where("type"), unset)
    if not isinstance(kind, str):
        raise ProjectError(Code.BAD_SETTING, f"The catalog '{name}' has no type.", "Add 'type', such as filesystem.")
    return rivet_catalogs.in_own_options(Catalog(name, kind, options, entries.place, tuple(unset)), options, notices)


def _flattened(entries: Entries, own_keys: tuple[str, ...], unset: Diagnostics) -> Entries:
    """The options, with their variables expanded. They may stand beside `type` or under `options`."""
    options = Entries(entries.place)
    for layer in (entries, as_mapping(entries.get("options"), "'options'", entries.where("options"))):
        layer.keep_spelling("path", "database", "schema", "user", "bucket", "prefix", *SECRET_KEYS)
        for key, value in layer.items():
            if layer is entries and key in (*own_keys, "options"):
                continue
            if key in options:
                raise ProjectError(Code.DUPLICATE_NAME, f"'{key}' is set twice.", "Keep one.", layer.where(key))
            options.put(key, expanded(value, layer.where(key), unset), layer.where(key))
            if key in SECRET_KEYS and isinstance(options[key], str):
                remember(options[key])
    return options


def _engines(profile: Entries, catalogs: set[str], notices: Diagnostics) -> tuple[Engine, ...]:
    problems = Diagnostics()
    engines = []
    for entries in mappings(profile.get("engines"), "An engine", problems):
        with problems.collect():
            own = {key: entries[key] for key in ("name", "type", "catalogs") if key in entries}
            keys = parse_options(EngineKeys, own, "an engine", entries.where)
            for name in keys.catalogs or ():
                with problems.collect():
                    check_known("catalog", name, catalogs, entries.place, Code.UNKNOWN_NAME)
            options = _flattened(
                entries, tuple(own), problems if keys.type in rivet_engines.OWN_TYPES else Diagnostics()
            )
            engine = Engine(keys.name, keys.type, options, keys.catalogs, entries.place)
            engines.append(rivet_engines.in_own_options(engine, options, notices))
    problems.raise_errors()
    engines = engines or [Engine()]
    default = profile.spellings.get("default_engine") or engines[0].name
    check_known("engine", default, [e.name for e in engines], profile.where("default_engine"), Code.UNKNOWN_NAME)
    return tuple(sorted(engines, key=lambda engine: engine.name != default))
