"""Tells each function catalog what its functions may ask of the project: its own name, and the lakehouses."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace

from headrace.classes import dataclass
from headrace.spec.documents import Entries
from headrace.spec.model import Catalog

SURROUNDINGS = "__surroundings"
"""The option that holds a function catalog's `Surroundings`."""


@dataclass(frozen=True)
class Lakehouse:
    """A Delta or Iceberg catalog, whose tables a function's SQL may name."""

    type: str
    options: Mapping[str, object] = field(repr=False)
    prefix: tuple[str, ...]
    """What SQL writes before the name that a table has in the catalog."""


@dataclass(frozen=True)
class Surroundings:
    """The connection of a function as it was declared, and the lakehouses of its project."""

    name: str = ""
    configure: Mapping[str, object] = field(default_factory=dict, repr=False)
    lakehouses: tuple[Lakehouse, ...] = ()


def surrounded(
    catalog: Catalog, name: str, configure: Mapping[str, object], lakehouses: Iterable[Lakehouse]
) -> Catalog:
    """Return a function catalog with its `Surroundings`."""
    options = Entries(catalog.place)
    for key, value in catalog.options.items():
        options.put(key, value, catalog.options.where(key) if isinstance(catalog.options, Entries) else catalog.place)
    options.put(SURROUNDINGS, Surroundings(name, dict(configure), tuple(lakehouses)), catalog.place)
    return replace(catalog, options=options)


def with_surroundings(catalogs: Mapping[str, Catalog]) -> dict[str, Catalog]:
    """Return the catalogs of a profile. SQL names a table of a lakehouse as CATALOG.TABLE."""
    lakehouses = [
        Lakehouse(found.type, dict(found.options), (name,))
        for name, found in catalogs.items()
        if found.type in ("delta", "iceberg") and not (found.unset or found.missing)
    ]
    return {
        name: surrounded(found, name, found.options, lakehouses) if found.type == "function" else found
        for name, found in catalogs.items()
    }
