"""Rewrites the second ways in which DataCoolie says a thing into the first, which is all that the loader then knows."""

from headrace.errors import Code, Diagnostics
from headrace.spec.documents import Entries, Items
from headrace.spec.keys import mappings
from headrace.spec.substitution import items_of


def respell(document: Entries, problems: Diagnostics) -> None:
    """Rewrite a document in place. What has the wrong shape is left for the loader to report."""
    for flow in _entries(document.get("dataflows")):
        if not flow.get("name") and flow.get("dataflow_id"):
            _move(flow, "dataflow_id", flow, "name")
        _lower(flow, "processing_mode")
        for end in (flow.get("source"), flow.get("destination")):
            if isinstance(end, Entries) and end.get("connection") is not None:
                _name_connection(end, document, problems)
        if isinstance(destination := flow.get("destination"), Entries):
            _lower(destination, "load_type")
            _gather_partitions(destination, problems)
    for connection in _entries(document.get("connections")):
        _lower(connection, "format")


def _name_connection(end: Entries, document: Entries, problems: Diagnostics) -> None:
    """Turn `connection` into `connection_name`. A whole connection joins those of the document."""
    place, connection = end.where("connection"), end["connection"]
    if "connection_name" in end:
        problems.error(Code.DUPLICATE_NAME, "There are both 'connection' and 'connection_name'.", "Keep one.", place)
    _move(end, "connection", end, "connection_name")
    if isinstance(connection, Entries):
        name = connection.spellings.get("name", "")
        end.put("connection_name", name, place, name)
        known = document.setdefault("connections", Items())
        if isinstance(known, Items) and connection not in known:
            known.add(connection, connection.place)


def _gather_partitions(destination: Entries, problems: Diagnostics) -> None:
    key, configure = "partition_columns", destination.get("configure")
    if isinstance(configure, Entries) and key in configure:
        if destination.get(key) and configure[key]:
            problems.error(Code.DUPLICATE_NAME, f"'{key}' is set twice.", "Keep one.", configure.where(key))
        if configure[key]:
            _move(configure, key, destination, key)
        configure.pop(key, None)
    if isinstance(destination.get(key), str | Entries):
        destination[key] = items_of([(destination[key], destination.spellings.pop(key, None), destination.where(key))])


def _entries(declared: object) -> list[Entries]:
    return list(mappings(declared, "An entry", Diagnostics()))


def _move(old: Entries, old_key: str, new: Entries, new_key: str) -> None:
    new.put(new_key, old.pop(old_key), old.where(old_key), old.spellings.get(old_key))


def _lower(entries: Entries, key: str) -> None:
    if isinstance(word := entries.get(key), str) and "$" not in word:
        entries[key] = word.strip().lower()
