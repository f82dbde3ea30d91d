"""Where the files lie that dataflows name."""

import re
from pathlib import Path

from headrace.classes import dataclass
from headrace.errors import Code, ProjectError
from headrace.spec.documents import Entries, read_text
from headrace.spec.joints.layout import place_of

_ARTIFACT = "artifact:/"
_SQL_FILE = re.compile(r"[\w.-]+([/\\][\w.-]+)*\.sql", re.IGNORECASE)


@dataclass(frozen=True)
class Home:
    """The folder at which relative paths start, and those that a DataCoolie project names for SQL and functions."""

    root: Path
    sql: tuple[Path, ...] = ()
    functions: tuple[Path, ...] = ()
    build: Path | None = None
    """The folder that `dc build` has made for one environment, with a copy of the SQL files."""

    @classmethod
    def of_file(cls, path: Path) -> "Home":
        above = path.parent.parent
        return cls(path.parent, build=above if (above / "manifest.json").is_file() else None)

    def read_query(self, source: Entries) -> None:
        """If a source's `query` names a file, put the file's text in its place."""
        name = str(source.get("query")).strip()
        if name.startswith(_ARTIFACT):
            name, folders = name.removeprefix(_ARTIFACT).lstrip("/"), [self.root]
        elif _SQL_FILE.fullmatch(name):
            name = name.replace("\\", "/")
            # The name may start with that of its folder, or leave it out.
            folders = [folder.parent for folder in self.sql if name.startswith(f"{folder.name}/")]
            folders += [*self.sql, self.root]
        else:
            return
        folders += [self.build] if self.build else []
        if (path := next((folder / name for folder in folders if (folder / name).is_file()), None)) is None:
            message = f"There is no SQL file '{name}' in {' or '.join(map(str, dict.fromkeys(folders)))}."
            raise ProjectError(Code.NO_PROJECT, message, "Correct 'query'.", source.where("query"))
        place = place_of(self.root, path)
        if not (text := read_text(path, place)).strip():
            raise ProjectError(Code.BAD_SQL, "The file is empty.", "Write one SELECT.", place)
        source.put("query", text, place, text)

    def module_folder(self, function: str) -> Path | None:
        """Return the folder of functions from which a dotted path can be imported, unless that is the project's."""
        module = re.split("[.:]", function)[0]
        for component in self.functions:
            for folder in (component.parent, component, component / "src"):
                if (folder / module).is_dir() or (folder / f"{module}.py").is_file():
                    return None if folder == self.root else folder
        return None
