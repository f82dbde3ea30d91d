"""The source of a random history: a table `t` in PostgreSQL or MySQL, whose rows and columns change."""

from datetime import date
from decimal import Decimal
from itertools import count
from random import Random
from uuid import UUID

import pyarrow as pa

from tests.mirrors.targets import Table

KEYS = {
    "integer": {"id": "int"},
    "sparse": {"id": "bigint"},
    "text": {"id": "text"},
    "uuid": {"id": "uuid"},
    "composite": {"id": "int", "part": "text"},
    "nullable": {"id": "int", "part": "text"},
}
"""The columns of each kind of key. All but the last are the table's primary key."""

_TYPES = {
    "int": ("integer", pa.int32()),
    "bigint": ("bigint", pa.int64()),
    "text": ("varchar(60)", pa.string()),
    "labels": ("varchar(60)", pa.string()),
    "uuid": ("uuid", pa.string()),
    "decimal": ("decimal(12,2)", pa.decimal128(12, 2)),
    "date": ("date", pa.date32()),
}
_RETYPED = {"int": ("bigint", "decimal", "text"), "bigint": ("text",), "decimal": ("text",), "date": ("text",)}
_DEFAULTS = {"int": "7", "text": "'new'", "decimal": "1.25", "date": "'2024-02-29'"}
_LETTERS = "aAbBzZ09 _-',é中😀"
"""Their order by bytes is that of no usual collation."""


class ChangingTable:
    """Filters and joints use its columns `n`, `g`, `s` and `labels`, which stay. Those named `c1` and so on do not."""

    def __init__(self, connection, dialect: str, key_kind: str, random: Random, log: list[str]) -> None:
        self.cursor, self.dialect, self.key_kind, self.random, self.log = (
            connection.cursor(),
            dialect,
            key_kind,
            random,
            log,
        )
        self.has_uuid = dialect == "postgres" or "MariaDB" in connection.get_server_info()
        self.key = tuple(KEYS[key_kind])
        self.has_primary_key = key_kind != "nullable"
        self.names = (f"c{number}" for number in count(1))
        self.kinds = KEYS[key_kind] | {"n": "int", "g": "int", "s": "text", "labels": "labels"}
        self.kinds[next(self.names)] = random.choice(list(_DEFAULTS))
        self.create()

    def query(self, sql: str) -> Table:
        self.cursor.execute(sql)
        return Table.of_cursor(self.cursor)

    def rows(self) -> list[tuple]:
        return sorted(self.query(f"SELECT {', '.join(self.kinds)} FROM t").rows, key=repr)

    def as_arrow(self) -> pa.Table:
        schema = pa.schema({name: _TYPES[kind][1] for name, kind in self.kinds.items()})
        return pa.Table.from_pylist([dict(zip(self.kinds, row, strict=True)) for row in self.rows()], schema)

    @property
    def extras(self) -> list[str]:
        return [name for name in self.kinds if name.startswith("c")]

    def create(self) -> None:
        columns = [f"{name} {self._type(kind)}" for name, kind in self.kinds.items()]
        columns += [f"PRIMARY KEY ({', '.join(self.key)})"] * self.has_primary_key
        self._execute("DROP TABLE IF EXISTS t")
        self._execute(f"CREATE TABLE t ({', '.join(columns)})")

    def put(self, rows: list[tuple]) -> None:
        """Inserts the rows whose key is free."""
        if rows:
            values = ", ".join([f"({', '.join(['%s'] * len(self.kinds))})"] * len(rows))
            taken = "ON CONFLICT DO NOTHING" if self.dialect == "postgres" else "ON DUPLICATE KEY UPDATE n = n"
            sql = f"INSERT INTO t ({', '.join(self.kinds)}) VALUES {values} {taken}"
            self.cursor.execute(sql, [value for row in rows for value in row])
            self.log.append(f"insert {rows if len(rows) < 4 else len(rows)}")

    def restore(self, rows: list[tuple]) -> None:
        self._execute("DELETE FROM t")
        self.put(rows)

    def insert(self, number: int | None = None, near: int = 0) -> None:
        """Integer keys lie around `near`."""
        rows = range(number or self.random.randint(1, 3))
        self.put([(*self._new_key(near), *map(self._value, list(self.kinds)[len(self.key) :])) for _ in rows])

    def grow(self) -> None:
        self.insert(self.random.randint(30, 90), self.random.choice([-300, 0, 300]))

    def add_twins(self) -> None:
        self.put(self._some(1) * self.random.randint(1, 2))

    def update(self) -> None:
        for row in self._some(self.random.randint(1, 4)):
            column = self.random.choice(list(self.kinds)[len(self.key) :])
            self._at(row, f"UPDATE t SET {column} = %s", self._value(column))

    def delete(self) -> None:
        for row in self._some(self.random.randint(1, 3)):
            self._at(row, "DELETE FROM t")

    def delete_many(self) -> None:
        """All rows, scattered ones, or those on one side of a key."""
        for row in self._some(1):
            condition = self.random.choice(["1 = 1", "g <> 1", "id < %s", "id >= %s", "id >= %s"])
            self._execute(f"DELETE FROM t WHERE {condition}", *row[: condition.count("%s")])

    def change_key(self) -> None:
        for row in self._some(1):
            self._at(row, "DELETE FROM t")
            self.put([(*self._new_key(self.random.choice([-300, 0, 300])), *row[len(self.key) :])])

    def update_key(self) -> None:
        """Text may change only in its case, and is then the same key to MySQL."""
        for row in self._some(1):
            old, new = row[: len(self.key)], self._new_key(self.random.choice([-300, 0, 300]))
            if self.kinds[self.key[-1]] == "text" and old[-1] and self.random.random() < 0.4:
                new = (*old[:-1], old[-1].swapcase())
            self.cursor.execute(f"SELECT {', '.join(self.key)} FROM t WHERE {self._has_key}", new)
            if {*self.cursor.fetchall()} <= {old}:
                self._at(row, f"UPDATE t SET {', '.join(f'{column} = %s' for column in self.key)}", *new)

    def swap_keys(self) -> None:
        rows, length = self._some(2), len(self.key)
        for row in rows:
            self._at(row, "DELETE FROM t")
        self.put([(*one[:length], *other[length:]) for one, other in zip(rows, reversed(rows), strict=True)])

    def add_column(self) -> None:
        name, kind = next(self.names), self.random.choice(list(_DEFAULTS))
        default = self.random.choice([_DEFAULTS[kind], _DEFAULTS[kind], "NULL"])
        self._execute(f"ALTER TABLE t ADD COLUMN {name} {self._type(kind)} DEFAULT {default}")
        self.kinds[name] = kind

    def drop_column(self) -> None:
        for name in self.extras[:1]:
            self._execute(f"ALTER TABLE t DROP COLUMN {name}")
            del self.kinds[name]

    def rename_column(self) -> None:
        for old in self.extras[-1:]:
            self._execute(f"ALTER TABLE t RENAME COLUMN {old} TO {(new := next(self.names))}")
            self.kinds = {new if name == old else name: kind for name, kind in self.kinds.items()}

    def retype_column(self) -> None:
        name = self.random.choice(["id", *self.extras, *self.extras])
        if kinds := _RETYPED.get(self.kinds[name]):
            self.kinds[name] = self.random.choice(kinds)
            change = f"ALTER {name} DROP DEFAULT, ALTER {name} TYPE" if self.dialect == "postgres" else f"MODIFY {name}"
            self._execute(f"ALTER TABLE t {change} {self._type(self.kinds[name])}")

    def make_again(self) -> None:
        rows = self.rows()
        self.create()
        self.put([row for row in rows if self.random.random() < 0.9])

    def _type(self, kind: str) -> str:
        return "char(36)" if kind == "uuid" and not self.has_uuid else _TYPES[kind][0]

    def _new_key(self, near: int) -> tuple:
        random, number = self.random, near + self.random.randint(-80, 80)
        if self.key_kind in ("composite", "nullable"):
            key = (number // 20, self._text(2))
        elif self.key_kind == "sparse":
            key = (random.choice([-1, 1]) * random.choice([random.getrandbits(random.randint(1, 63)), 2**63 - 1]),)
        elif self.key_kind == "uuid":
            key = (str(UUID(int=random.getrandbits(128), version=random.choice([1, 4]))),)
        else:
            key = (self._text(3) if self.key_kind == "text" else number,)
        key = (str(key[0]) if self.kinds["id"] == "text" else key[0], *key[1:])
        return tuple(None if not self.has_primary_key and random.random() < 0.2 else part for part in key)

    def _text(self, longest: int) -> str:
        return "".join(self.random.choices(_LETTERS, k=self.random.randint(0, longest)))

    def _value(self, column: str) -> object:
        random, number = self.random, self.random.randrange(4 if column == "g" else 100)
        if random.random() < 0.12:
            return None
        return {
            "text": self._text(2),
            "labels": ",".join(random.choices("xyz", k=random.randint(1, 3))),
            "decimal": Decimal(number * 25).scaleb(-2),
            "date": date.fromordinal(739_000 + number),
        }.get(self.kinds[column], number)

    def _some(self, number: int) -> list[tuple]:
        rows = self.rows()
        return self.random.sample(rows, min(number, len(rows)))

    def _at(self, row: tuple, statement: str, *values: object) -> None:
        """Runs the statement on the rows that have the key of `row`."""
        self._execute(f"{statement} WHERE {self._has_key}", *values, *row[: len(self.key)])

    @property
    def _has_key(self) -> str:
        same = "IS NOT DISTINCT FROM" if self.dialect == "postgres" else "<=>"
        return " AND ".join(f"{column} {same} %s" for column in self.key)

    def _execute(self, sql: str, *values: object) -> None:
        self.log.append(f"{sql} {values or ''}")
        self.cursor.execute(sql, values or None)
