"""A connection, and the catalog and table that it gives a source or a destination."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, suggest
from headrace.spec.dataflows.configure_keys import READ_OPTIONS, RENAMED, check_keys
from headrace.spec.dataflows.hint_types import TypeSystem
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.model import Catalog
from headrace.spec.urls import database_options
from headrace.sql.quoting import join_name
from headrace.tables import TableRef

DATABASES = {"postgresql": "postgres", "postgres": "postgres", "mysql": "mysql", "mariadb": "mysql"}
DATABASES |= {"sqlite": "sqlite", "duckdb": "duckdb"}
_CONNECTORS = {"file": "filesystem", "api": "rest_api"}


@dataclass(frozen=True)
class NamedConnection:
    """An entry of `connections`, with its secrets resolved."""

    name: str
    kind: str
    format: str
    configure: Entries
    for_flows: Entries
    """The keys of its `configure` that are for its dataflows, and that no connector gets."""
    unset: tuple[Diagnostic, ...]
    root: Path
    missing: Diagnostic | None = None
    """Set if Headrace lacks its storage, or the vault of its secrets."""
    unwritable: Diagnostic | None = None
    """Set if only a destination needs what Headrace lacks."""
    qualifiers: tuple[str, ...] = ()
    """Of a lakehouse: its catalog and its database, where stated."""
    namespace: str | None = None
    """Of Iceberg: its database, in which its tables and schemas lie."""
    database_type: str | None = None
    uses_hints: bool = True
    type_system: TypeSystem = TypeSystem()

    def access(self, name: str, own: Entries, table: TableRef, *, is_source: bool) -> tuple[Catalog, TableRef]:
        """The catalog `name` and the table of a source or a destination, whose `own` settings go over these."""
        if self.missing:
            return Catalog(name, self.format, {}, self.configure.place, missing=self.missing), table
        table = table if table.query else self.qualified(table)
        if self.kind == "api" and is_source:
            from headrace.spec.dataflows.api import api_catalog

            options, endpoint = api_catalog(self.configure, own)
            return Catalog(name, "rest_api", options, self.configure.place, self.unset), TableRef(endpoint)
        problems = Diagnostics()
        connector, settings = self._settings([self.configure, own], problems)
        places = {"path", "uri", "catalog_type", "py-catalog-impl"}
        if self.kind in ("file", "lakehouse") and not places & settings.keys() and not problems:
            message = f"The connection '{self.name}' has no 'base_path'."
            problems.error(Code.BAD_SETTING, message, "Add it to 'configure'.", settings.place)
        problems.raise_errors()
        if self.kind in ("file", "lakehouse") and isinstance(settings.get("path"), str) and is_source:
            self._check_base(settings)
        if self.kind == "file":
            settings.put("format", self.format, settings.place)
        return Catalog(name, connector, settings, self.configure.place, self.unset), table

    def qualified(self, table: TableRef) -> TableRef:
        """Return a table as the connector names it."""
        if not (self.namespace and table.table):
            return table
        parts = (*self.namespace.split("."), *filter(None, [table.namespace]), table.table)
        return replace(table, table=join_name(*parts), namespace=None)

    def catalog(self) -> Catalog:
        """The catalog of all its tables."""
        if self.kind in ("api", "function"):
            message = f"The connection '{self.name}' has no list of tables: each dataflow says what it reads."
            raise ProjectError(Code.UNSUPPORTED, message, "Use 'headrace preview' on a dataflow.", self.configure.place)
        return self.access(self.name, Entries(self.configure.place), TableRef(), is_source=True)[0]

    def check(self) -> Diagnostics:
        """Return the problems of its keys alone, for when no dataflow names it. One that does may add what it lacks."""
        problems = Diagnostics()
        if self.missing:
            problems.append(self.missing.as_warning())
            return problems
        if self.kind == "api":
            from headrace.spec.dataflows.api import check_api_keys

            check_api_keys(self.configure, problems)
        elif self.kind != "database" or self.configure.keys() & {"url", "database_type"}:
            self._settings([self.configure], problems)
        return problems

    def _settings(self, configures: list[Entries], problems: Diagnostics) -> tuple[str, Entries]:
        """The connector, and its options: those of each `configure` over the ones before."""
        settings = Entries(self.configure.place)
        # A function's options are its own, and reach it as they were written.
        is_renamed = self.kind != "function"
        layers = []
        for layer in configures:
            given = layer.get("read_options") if is_renamed else None
            layers.append((layer, reader := as_mapping(given, "'read_options'", layer.where("read_options"))))
            for key in layer.without("read_options") if is_renamed else layer:
                settings.put(RENAMED.get(key, key) if is_renamed else key, layer[key], layer.where(key))
            if reader.keys() & {"sep", "delimiter", "separator"}:
                settings = settings.without("delimiter", "separator")
            for key in reader:
                settings.put(READ_OPTIONS.get(key, key), reader[key], reader.where(key))
        connector = self._database(settings) if self.kind == "database" else _CONNECTORS.get(self.kind, self.format)
        for layer, reader in layers:
            check_keys(layer, reader, None if self.unset else connector, f"the connection '{self.name}'", problems)
        return connector, settings

    def _database(self, settings: Entries) -> str:
        stated, url = settings.pop("database_type", None), settings.pop("url", None)
        if stated is not None and not (isinstance(stated, str) and stated.lower() in DATABASES):
            message, place = f"There is no database type '{stated}'.", settings.where("database_type")
            raise ProjectError(Code.BAD_SETTING, message, suggest(str(stated), DATABASES), place)
        if url and (found := database_options(_with_login(str(url).removeprefix("jdbc:"), settings))):
            for key, value in found[1].items():
                settings.put(key, value, settings.where("url"))
            return found[0]
        if self.unset:
            return "postgres"
        if url or stated is None:
            hint = (
                "Give a 'url' such as postgresql://host/shop, or 'database_type'. If 'url' names an environment "
                "variable, list it in 'secrets_ref'."
            )
            message = f"The connection '{self.name}' does not say which kind of database it is."
            raise ProjectError(Code.BAD_SETTING, message, hint, settings.where("url"))
        return DATABASES[stated.lower()]

    def _check_base(self, settings: Entries) -> None:
        path = settings["path"]
        if "://" not in path and not (self.root / path).exists() and Path(path).exists():
            message = f"There is no '{path}' beside the dataflow file, in {self.root}. The working directory has one."
            hint = "A relative base_path starts at the file's folder: correct it, or give a full path."
            raise ProjectError(Code.BAD_SETTING, message, hint, settings.where("path"))


def _with_login(url: str, settings: Entries) -> str:
    """Move the settings that a URL has placeholders for, such as `{password}`, into it."""
    for key in ("user", "password", "host", "port", "database"):
        if f"{{{key}}}" in url and key in settings:
            value = str(settings.pop(key))
            url = url.replace(f"{{{key}}}", quote(value, safe="") if key in ("user", "password") else value)
    return url
