"""A growing table, one incremental source on it, and one sink."""

from datetime import UTC, datetime, timedelta

import pytest

import headrace

START = datetime(2025, 1, 1, tzinfo=UTC)


def at(hours: float) -> datetime:
    return START + timedelta(hours=hours)


def codes(result) -> list[str]:
    return [found.code for found in result.diagnostics]


def refused(action, code: str) -> str:
    with pytest.raises(headrace.HeadraceError) as caught:
        action()
    assert {found.code for found in caught.value.diagnostics if found.severity == "error"} == {code}, caught.value
    return str(caught.value)


class Shop:
    def __init__(self, project, pg, store) -> None:
        self.project, self.pg, self.store = project, pg, store
        pg.execute("CREATE TABLE orders (id int, at timestamptz, kind text, amount int)")
        project.catalog(shop={"type": "postgres", **pg.options}, target=store.catalog)
        self.source()
        self.sink()

    def source(self, **keys) -> None:
        self.project.source("orders", "shop", **{"watermark_columns": ["at"], **keys})

    def sink(self, sql: str = "SELECT * FROM orders", name: str = "copy", **keys) -> None:
        self.project.sink(name, catalog="target", sql=sql, **keys)

    def add(self, *rows: tuple) -> None:
        """Each row is an id, an hour, and optionally a kind and an amount."""
        with self.pg.connect() as connection:
            for number, hour, *rest in rows:
                values = [number, None if hour is None else at(hour), *rest, *("a", 1)[len(rest) :]]
                connection.execute("INSERT INTO orders VALUES (%s, %s, %s, %s)", values)

    def run(self, *names: str, **options):
        return self.project.load().run(*names, **options)

    def replay(self, **options):
        return self.project.load().replay("copy", **options)

    def rows(self, *columns: str, table: str = "copy") -> list[tuple]:
        """As text, which is how some stores give them."""
        rows = self.store.get(table).select(columns).to_pylist()
        return sorted((tuple(None if v is None else str(v) for v in row.values()) for row in rows), key=repr)

    def ids(self, table: str = "copy") -> list[int]:
        return sorted(int(number) for (number,) in self.rows("id", table=table))

    def mark(self) -> datetime:
        return datetime.fromisoformat(self.project.load().state("copy").states[0].watermark["at"])
