"""A scratch project as Rivet lays it out, with a home folder of its own."""

import json
from pathlib import Path

import duckdb
import pytest

import headrace
from tests.support.projects import ProjectFiles


class RivetProject(ProjectFiles):
    """It has the source `orders` in the catalog `local`, and the DuckDB catalog `db`."""

    def __init__(self, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        self.home = folder / "home"
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.delenv("RIVET_PROFILE", raising=False)
        local, db = {"type": "filesystem", "path": "./data"}, {"type": "duckdb", "path": "db.duckdb"}
        super().__init__(folder / "project", local=local, db=db)
        self.write("rivet.yaml", "profiles: profiles.yaml")
        rows = "1,Ann,100,2024-01-01\n2,Bo,250,2024-01-02\n3,Cy,-10,2024-01-03\n"
        self.write("data/orders.csv", f"id,name,amount,day\n{rows}")
        self.source("orders", "local", "orders.csv")

    def engines(self, *engines: dict) -> None:
        self.write("profiles.yaml", json.dumps({"default": {"catalogs": self.catalogs, "engines": engines}}, indent=1))

    def rows(self, sql: str) -> list[tuple]:
        with duckdb.connect(self.root / "db.duckdb") as connection:
            return connection.sql(sql).fetchall()


def problems(project: ProjectFiles) -> tuple:
    """Return the errors and warnings of a run that fails."""
    with pytest.raises(headrace.HeadraceError) as raised:
        project.load().run()
    return raised.value.diagnostics
