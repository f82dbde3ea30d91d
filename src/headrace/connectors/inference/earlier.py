"""What the files of earlier runs have shown, which a run that does not open them still goes by."""

from collections.abc import Container, Mapping
from dataclasses import field

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.types import is_number
from headrace.connectors.inference.datetimes import MOMENTS
from headrace.connectors.inference.facts import Facts, Seen
from headrace.connectors.inference.shapes import Shape
from headrace.connectors.inference.values import Evidence, spellings


@dataclass(frozen=True, eq=False)
class Earlier:
    """The types and spellings of a table's columns, by folded name."""

    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    """With `pa.null()` where there was no value yet."""
    spellings: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Those that some value has proved, as 25/01/2024 proves that the day comes first. A key inside is `column.key`."""
    names: frozenset[str] = frozenset()
    """The columns as they are spelled."""

    def shapes(self, date_format: str | None, *, without: Container[str]) -> dict[str, Shape]:
        """Return the shapes from which to go on with JSON values."""
        moments = [name for name, each in spellings(None, date_format).items() if each.family is MOMENTS]
        return {
            name: self._shape(name, name, kind, moments) for name, kind in self.types.items() if name not in without
        }

    def _shape(self, column: str, path: str, kind: pa.DataType, moments: list[str]) -> Shape:
        shape = Shape(column, kind)
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            proved = [name for name in moments if name in self.spellings.get(path, ())]
            shape.dates = Evidence(dict.fromkeys(proved or moments, facts_of(kind) or Facts()))
        elif pa.types.is_struct(kind):
            shape.inside = {each.name: self._shape(column, f"{path}.{each.name}", each.type, moments) for each in kind}
        elif pa.types.is_list(kind):
            shape.inside = {"": self._shape(column, f"{path}.", kind.value_type, moments)}
        return shape


NOTHING_EARLIER = Earlier()


def proved_in(path: str, shape: Shape) -> dict[str, frozenset[str]]:
    """Return the spellings that JSON values have proved, as `Earlier.spellings` has them."""
    found = {path: frozenset(shape.dates.facts)} if shape.dates and len(shape.dates.facts) == 1 else {}
    for key, inner in shape.inside.items():
        found |= proved_in(f"{path}.{key}", inner)
    return found


def facts_of(kind: pa.DataType) -> Facts | None:
    """Return what values must have shown to get this type. None for one that is not inferred from a spelling."""
    if pa.types.is_decimal(kind):
        return Facts(Seen.VALUE | Seen.FRACTION | Seen.BEYOND_DOUBLE, scale=kind.scale)
    if is_number(kind):
        return Facts(Seen.VALUE | Seen.FRACTION if pa.types.is_floating(kind) else Seen.VALUE)
    if kind == pa.bool_():
        return Facts(Seen.VALUE | Seen.TRUE | Seen.FALSE)
    seen = Seen.VALUE | Seen.NANOSECONDS if getattr(kind, "unit", None) == "ns" else Seen.VALUE
    if pa.types.is_timestamp(kind):
        return Facts(seen | Seen.CLOCK | (Seen.ZONE if kind.tz else Seen.NO_ZONE))
    if pa.types.is_date(kind):
        return Facts(seen | Seen.NO_ZONE)
    return Facts(seen) if pa.types.is_time(kind) else None
