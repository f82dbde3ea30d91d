"""Where the files of a joint project lie, and the names that just miss those places."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError
from headrace.options import Options, parse_options
from headrace.spec.documents import read_mapping, read_text
from headrace.spec.joints.files import SUFFIXES

MANIFESTS = ("headrace.yaml", "rivet.yaml")
REPLICATION = "replication"

_FOLDERS = ("sources", "joints", "sinks", "replications", "quality")
_TYPED = (".yaml", ".yml", ".sql")
_PLAIN = ("", ".txt", ".json")
_OTHER = (".xml", ".kml", ".gml", ".uml", ".eml", ".toml", ".html", ".ssl")
"""Extensions of other formats, which are near those of joints by chance."""
_OF_A_JOINT = re.compile(
    r"""(?im)(?:^|[{,])\s*"?(?:catalog|upstream|assertions)"?\s*:|^(?:--|#)\s*(?:rivet|headrace):"""
)


class ManifestKeys(Options, frozen=True, kw_only=True):
    profiles: str = "profiles.yaml"
    sources: str = "sources"
    joints: str = "joints"
    sinks: str = "sinks"
    replications: str = "replications"
    quality: str = "quality"
    tests: str = "tests"
    fixtures: str = "fixtures"
    assertions: str | None = None
    audits: str | None = None
    vars: Any = None

    @property
    def quality_folders(self) -> list[str]:
        """`assertions` and `audits` are Rivet's former names for `quality`."""
        return list(dict.fromkeys(filter(None, (self.assertions, self.audits)))) or [self.quality]


def is_of_rivet(root: Path) -> bool:
    return (root / "rivet.yaml").is_file()


def read_layout(root: Path, problems: Diagnostics) -> ManifestKeys:
    present = [name for name in MANIFESTS if (root / name).is_file()]
    if len(present) > 1:
        problems.error(Code.DUPLICATE_NAME, f"{present[0]} is there too.", "Keep one of them.", Place(present[1], 1))
    for name in present:
        with problems.collect():
            entries = read_mapping(root / name, Place(name, 1))
            layout = parse_options(ManifestKeys, entries, name, entries.where)
            if "quality" in entries and (layout.assertions or layout.audits):
                message = "'assertions' and 'audits' are former names of 'quality'."
                problems.error(Code.DUPLICATE_NAME, message, "Keep only 'quality'.", entries.where("quality"))
            for key in ("sources", "joints", "sinks", "replications"):
                # A default name may stand for a folder that is empty, which version control does not keep.
                if getattr(layout, key).strip("./") != key and not (root / getattr(layout, key)).is_dir():
                    message = f"The folder '{getattr(layout, key)}' does not exist."
                    problems.error(Code.NO_PROJECT, message, f"Create it, or correct '{key}'.", entries.where(key))
            return layout
    return ManifestKeys()


def joint_files(root: Path, layout: ManifestKeys) -> dict[Path, str]:
    """Every file in the folders of joints, with its type. Where one folder lies inside another, the inner gives it."""
    folders = [(root / layout.joints, "sql"), (root / layout.sources, "source"), (root / layout.sinks, "sink")]
    folders.append((root / layout.replications, REPLICATION))
    others = [root / name for name in (*MANIFESTS, layout.profiles, *layout.quality_folders, layout.tests)]
    kinds: dict[Path, str] = {}
    for folder, kind in sorted(folders, key=lambda entry: len(entry[0].parts)):
        kinds |= {path: kind for path in files_under(folder) if not any(map(path.is_relative_to, others))}
    return {path: kind for path, kind in kinds.items() if not is_test(path)}


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not folder.is_dir() or folder.resolve() in above:
        return
    for path in _visible(folder):
        if path.is_dir():
            yield from files_under(path, (*above, folder.resolve()))
        else:
            yield path


def is_read(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def is_test(path: Path) -> bool:
    return path.name.lower().endswith((".test.yaml", ".test.yml"))


def place_of(root: Path, path: Path) -> Place:
    return Place(path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path), 1)


def misnamed(root: Path, layout: ManifestKeys, files: Iterable[Path]) -> Iterator[Diagnostic]:
    """An error for each folder or file that is not read, and was surely meant to be. `files` are in the folders."""
    meant = {path: name for path in files if not is_read(path) and (name := _as_a_joint(path))}
    folders = [root / getattr(layout, key) for key in _FOLDERS]
    taken = [*folders, *(root / name for name in (layout.tests, layout.profiles, *layout.quality_folders))]
    for path in _visible(root):
        if any(other.is_relative_to(path) for other in taken):
            continue
        if path.is_dir():
            for folder in folders:
                is_near = folder.parent == root and _is_near(path.name, folder.name)
                if is_near and not any(map(is_read, files_under(folder))) and any(map(_is_a_joint, files_under(path))):
                    meant[path] = folder.name
        elif path.suffix.lower() not in (".sql", ".py") and _extension_meant(path) in (".yaml", ".yml"):
            for names in (MANIFESTS, [layout.profiles]):
                near = [name for name in names if _is_near(path.name.split(".")[0], Path(name).stem)]
                if near and not any((root / name).exists() for name in names):
                    meant[path] = near[0]
    for path, name in meant.items():
        place = Place(place_of(root, path).file)
        message = f"The {'folder' if path.is_dir() else 'file'} '{path.name}' is not read under this name."
        hint = f"Did you mean '{name}'? Rename it; or, to leave it out, start its name with a dot."
        yield Diagnostic(Code.NO_PROJECT, message, hint, place)


def _visible(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        message = f"The folder {folder} cannot be read: {error.strerror}."
        raise ProjectError(Code.NO_PROJECT, message, "Check that you may read it.") from error


def _is_near(given: str, wanted: str) -> bool:
    """Whether `given` is `wanted` but for its case and a slip, and not with a part added, as in `sinks_old`."""
    given, wanted = given.strip().lower(), wanted.lower()
    is_alike = SequenceMatcher(None, given, wanted).ratio() >= 0.75
    return is_alike and given[0] == wanted[0] and abs(len(given) - len(wanted)) <= 1


def _extension_meant(path: Path) -> str | None:
    """`.yaml` for `a.yaml`, `a.ymal` and `a.yaml.txt`. None for `a.yaml~` and `a.yaml.bak`, which are set aside."""
    suffix = Path(path.name.strip().lower().removesuffix(".txt")).suffix
    if suffix in _OTHER or not suffix[1:].isalpha():
        return None
    near = max(_TYPED, key=lambda known: SequenceMatcher(None, suffix, known).ratio())
    return near if SequenceMatcher(None, suffix, near).ratio() >= 0.75 else None


def _as_a_joint(path: Path) -> str | None:
    """The name that a file should have, if its own or its text shows that it is a joint."""
    stem = path.name.split(".")[0]
    if extension := _extension_meant(path):
        return stem + extension
    if path.suffix.lower() in _PLAIN and stem.lower() != "readme" and (found := _OF_A_JOINT.search(_text(path))):
        return stem + {"-": ".sql", "#": ".py"}.get(found[0][0], ".yaml")
    return None


def _is_a_joint(path: Path) -> bool:
    return _extension_meant(path) is not None or (is_read(path) and bool(_OF_A_JOINT.search(_text(path))))


def _text(path: Path) -> str:
    """The text of a file. Empty for what is no project file: one that is large, or not text."""
    try:
        return read_text(path, Place()) if path.is_file() else ""
    except ProjectError:
        return ""
