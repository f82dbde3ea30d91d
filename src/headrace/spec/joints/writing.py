"""Adds source joints to a project, and changes no file that is there."""

import json
import re
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

from headrace.errors import Code, Diagnostics, ProjectError, RunError, warning
from headrace.spec.ends import End, storage_name
from headrace.spec.joints.layout import joint_files, place_of, read_layout
from headrace.spec.model import Catalog, Pipeline, SourceJoint
from headrace.sql.quoting import fold

_LONGEST_NAME = 50
"""In characters. With a catalog's name and a number, that fits a file's name."""
_USER_PASSWORD = re.compile(r"^([^/]*//[^:/@]*):.*(?=@)", re.DOTALL)


class SourceFiles:
    """Writes source joints into the folder of a joint project."""

    def __init__(self, pipeline: Pipeline) -> None:
        if pipeline.connections is not None:
            hint = "Leave --write out, or give --project a folder."
            raise ProjectError(Code.USAGE, "A dataflow file has no source joints to write.", hint)
        self._root, problems = pipeline.root, Diagnostics()
        self._layout = read_layout(self._root, problems)
        self.has_profiles = (self._root / self._layout.profiles).exists()
        if not self.has_profiles:
            # A manifest that cannot be read may name profiles elsewhere.
            problems.raise_errors()
        self.written: list[str] = []
        stems = (path.stem for path in joint_files(self._root, self._layout))
        replications = (replication.name or "" for replication in pipeline.replications)
        self._taken = {name.casefold() for name in (*pipeline.joints, *pipeline.broken, *replications, *stems)}
        sources = (joint for joint in pipeline.joints.values() if isinstance(joint, SourceJoint))
        self._read = {(joint.catalog, joint.table.table) for joint in sources}

    def add_profile(self, catalog: str, entry: str, variable: str | None, problems: Diagnostics) -> str:
        """Start the profiles with one catalog, and return its name. `variable` is to hold its password."""
        self._write(self._root / self._layout.profiles, f"default:\n  catalogs:\n    {_scalar(catalog)}: {entry}\n")
        if variable:
            message = f"The password is not written to {self._layout.profiles}."
            problems.append(warning(Code.MISSING_VARIABLE, message, f"Put it in the environment variable {variable}."))
        return catalog

    def add_source(self, catalog: str, name: str, table: str, watermarks: Sequence[str]) -> None:
        """Write the joint of a table, unless one reads it already. `name` and `table` both name it."""
        if {(catalog, name), (catalog, table)} & self._read:
            return
        stem = _identifier(name) or "rows"
        longer = f"{_identifier(catalog)[:8] or 'source'}_{stem}"
        choices = chain((stem, longer), (f"{longer}_{number}" for number in count(2)))
        joint = next(choice for choice in choices if choice.casefold() not in self._taken)
        self._taken.add(joint.casefold())
        text = f"type: source\ncatalog: {_scalar(catalog)}\ntable: {_scalar(table)}\n"
        if watermarks:
            text += f"# watermark_columns: [{_scalar(watermarks[0])}]\n"
        self._write(self._root / self._layout.sources / f"{joint}.yaml", text)

    def _write(self, path: Path, text: str) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            hint = "Check the folder's permissions, and run it again for the joints that are missing."
            raise RunError(Code.WRITE_FAILED, f"{path} cannot be written: {error.strerror}.", hint) from error
        self.written.append(str(place_of(self._root, path).file))


def new_profile(catalog: Catalog, root: Path) -> tuple[str, str, str | None]:
    """Return a name for a path's or a URL's catalog, its entry in YAML, and the variable for its password, if any."""
    name = fold(_identifier(storage_name(End(catalog.type, dict(catalog.options)), root))) or catalog.type
    options, variable = {"type": catalog.type, **catalog.options}, None
    if url := str(options.get("url", "")):
        options["url"], passwords = _USER_PASSWORD.subn(r"\1", url)
        if passwords:
            variable = f"{name if re.fullmatch('[a-z][a-z0-9_]*', name) else catalog.type}_password".upper()
            options["password"] = f"${{{variable}}}"
    if catalog.type == "rest_api" or re.search(r"(?i)[?&]\w*(password|secret)\w*=", url):
        hint = "Declare the catalog in profiles.yaml, with ${NAME} for each secret, and discover that catalog."
        raise ProjectError(Code.USAGE, "This URL may hold a secret, so it is not written to a file.", hint)
    return name, "{" + ", ".join(f"{key}: {_scalar(str(value))}" for key, value in options.items()) + "}", variable


def _identifier(text: str) -> str:
    """Return the letters and digits of a name, which are safe in a path and need no quotes in SQL."""
    name = re.sub(r"\W+", "_", text).strip("_")[:_LONGEST_NAME]
    return f"_{name}" if name[:1].isdigit() else name


def _scalar(text: str) -> str:
    """Spell text in YAML, on one line."""
    if re.fullmatch(r"[A-Za-z_][\w./]*", text) and fold(text) not in ("null", "true", "false"):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
