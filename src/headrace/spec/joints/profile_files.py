"""Finds the keys of a profile: in the project's file or folder of profiles, and in Rivet's in the home folder."""

import os
from pathlib import Path

from headrace.errors import Code, ProjectError, suggest
from headrace.spec.documents import Entries, Items, as_mapping, read_mapping
from headrace.spec.joints.layout import place_of


def home_profiles() -> Path | None:
    """Return Rivet's file or folder of profiles for all of a user's projects, if there is one."""
    folder = Path(os.path.expanduser("~/.rivet"))  # noqa: PTH111
    return next(filter(os.path.exists, (folder / "profiles.yaml", folder / "profiles")), None)


def read_profile(root: Path, path: Path, name: str | None, home: Path | None) -> Entries:
    """Return the keys of the profile `name`, or of the default one. The project's go over those in `home`."""
    own = _files(root, path)
    shared = _files(root, home) if home else Entries(own.place)
    known = own or shared
    name = name or (next(iter(known)) if len(known) == 1 and "catalogs" not in known else "default")
    layers = [_profile(root, profiles, name) for profiles in (shared, own) if name in profiles]
    if not layers:
        each = "file" if path.is_dir() else "top-level key"
        hint = f"{suggest(name, {**own, **shared})} Each {each} is a profile; "
        hint += "pick one with --profile or HEADRACE_PROFILE."
        raise ProjectError(Code.UNKNOWN_NAME, f"There is no profile '{name}'.", hint, own.place)
    return _merged(*layers) if len(layers) > 1 else layers[0]


def _files(root: Path, path: Path) -> Entries:
    """Return the profiles by name. In a folder each is a path, which is read only if it is chosen."""
    if not path.is_dir():
        return read_mapping(path, place_of(root, path))
    profiles = Entries(place_of(root, path))
    for file in sorted(path.glob("[!.]*")):
        if file.suffix.lower() in (".yaml", ".yml"):
            if file.stem in profiles:
                message = f"The profile '{file.stem}' is also defined in {profiles.where(file.stem).file}."
                raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one.", place_of(root, file))
            profiles.put(file.stem, file, place_of(root, file))
    return profiles


def _profile(root: Path, profiles: Entries, name: str) -> Entries:
    if isinstance(profiles[name], Path):
        return read_mapping(profiles[name], place_of(root, profiles[name]))
    return as_mapping(profiles[name], f"The profile '{name}'", profiles.where(name))


def _merged(below: Entries, above: Entries) -> Entries:
    """A catalog or an engine replaces the one of its name as a whole. Any other key replaces its value."""
    merged = above.without()
    for key, value in below.items():
        if merged.get(key) is None:
            merged.put(key, value, below.where(key), below.spellings.get(key))
        elif key in ("catalogs", "engines") and all(isinstance(each, Entries | Items) for each in (value, merged[key])):
            own, merged[key] = _listed(merged[key]), Items()
            names = [item.get("name") for item in own if isinstance(item, Entries)]
            others = (item for item in _listed(value) if not isinstance(item, Entries) or item.get("name") not in names)
            for item in (*own, *others):
                merged[key].append(item)
                merged[key].places.append(item.place if isinstance(item, Entries) else merged.where(key))
    return merged


def _listed(declared: Entries | Items) -> list[object]:
    """Return catalogs or engines as a list, in which each has its `name`."""
    if isinstance(declared, Items):
        return list(declared)
    for name, item in declared.items():
        if isinstance(item, Entries):
            item.put("name", name, declared.where(name), name)
    return list(declared.values())
