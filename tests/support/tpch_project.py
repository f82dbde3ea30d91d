"""The TPC-H queries as a project of SQL joints over bare sources."""

import re
from collections.abc import Iterable
from pathlib import Path

from tests.support.projects import ProjectFiles

_PARTS = re.split(r"^-- (q\d\d)\n", Path(__file__).with_name("tpch_queries.sql").read_text(), flags=re.MULTILINE)
QUERIES = {name: sql.strip() for name, sql in zip(_PARTS[1::2], _PARTS[2::2], strict=True)}


def tpch_project(root: Path, catalog: dict, tables: Iterable[str]) -> ProjectFiles:
    """Each query is a joint, such as q06, with a sink, such as q06_out."""
    project = ProjectFiles(root, tpch=catalog)
    for table in tables:
        project.source(table, "tpch")
    for name, sql in QUERIES.items():
        project.joint(name, sql)
        project.sink(f"{name}_out", name, write_strategy="replace")
    return project
