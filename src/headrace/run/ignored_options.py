"""Warns of options that have no effect."""

from collections.abc import Iterator, Mapping

from headrace.errors import Code, Diagnostic, Place, warning
from headrace.run.storage import Catalogs
from headrace.spec.documents import Entries
from headrace.spec.model import Pipeline, SinkJoint, SourceJoint


def ignored_options(pipeline: Pipeline, storage: Catalogs) -> Iterator[Diagnostic]:
    """Yield a warning for each. An option of a catalog or a connection gets one only if all its joints ignore it."""
    shared: dict[tuple[str, Place, str], list[tuple[str, str | None]]] = {}
    for joint in pipeline.joints.values():
        if not isinstance(joint, SourceJoint | SinkJoint):
            continue
        table = storage.sources.get(joint.name) or storage.sinks.get(joint.name)
        reasons = table.ignored_options() if table else {}
        yield from _ignored_in_joint(joint, reasons)
        if (catalog := pipeline.catalogs.get(joint.catalog)) and isinstance(options := catalog.options, Entries):
            # A catalog's `format` is only a default. Each dataflow has its own copy of its connection's options.
            for key in (key for key in options.places if key != "format"):
                option = key, options.places[key], repr(options.get(key))
                shared.setdefault(option, []).append((joint.label, reasons.get(key)))
    for (key, place, _), users in shared.items():
        label, reason = users[0]
        if reason and all(why for _, why in users):
            yield _no_effect(key, label, reason, place)


def _ignored_in_joint(joint: SourceJoint | SinkJoint, reasons: Mapping[str, str]) -> Iterator[Diagnostic]:
    if isinstance(options := joint.settings.get("options"), Entries):
        for key in (key for key in options.places if key in reasons):
            yield _no_effect(key, joint.label, reasons[key], options.places[key])
    if isinstance(joint, SinkJoint) and joint.write.partition_by and (reason := reasons.get("partition_by")):
        if "partition_columns" in joint.settings:
            yield _no_effect("partition_columns", joint.label, reason, joint.where("partition_columns"))
        else:
            yield _no_effect("partition_by", joint.label, reason, joint.where("write_strategy"))


def _no_effect(key: str, label: str, reason: str, place: Place) -> Diagnostic:
    message = f"'{key}' has no effect on '{label}': {reason}."
    return warning(Code.NO_EFFECT, message, "Remove it, or move it to where it applies.", place)
