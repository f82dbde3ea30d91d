"""The features of the Delta protocol that Headrace honours. A table that needs any other is refused."""

from collections.abc import Mapping, Set

from deltalake.table import ProtocolVersions

from headrace.connectors.lakehouse.table import unsupported
from headrace.contract import Mode, Write

_READ = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType", "variantType-preview"),
}
_WRITTEN = _READ | {
    *("appendOnly", "changeDataFeed", "checkConstraints", "generatedColumns", "identityColumns", "invariants"),
}
"""A table often lists these without using them, so `check_writable` looks for their use."""

_COLUMN_RULES = {
    "delta.invariants": "column invariants",
    "delta.generationExpression": "generated columns",
    "delta.identity.start": "identity columns",
    "__CHAR_VARCHAR_TYPE_STRING": "CHAR or VARCHAR columns of limited length",
}
_REWRITING = (Mode.MERGE, Mode.DELETE_INSERT, Mode.SCD2)
_HINT = "Write to another table, or remove that feature from this one."


def mapping_mode(settings: Mapping[str, str]) -> str:
    return settings.get("delta.columnMapping.mode", "none").lower()


def check_readable(location: str, protocol: ProtocolVersions) -> None:
    if unknown := sorted(set(protocol.reader_features or ()) - _READ):
        raise unsupported(location, f"the Delta feature {unknown[0]}", "Drop the feature, or read a copy without it.")


def check_writable(
    location: str, protocol: ProtocolVersions, settings: Mapping[str, str], column_notes: Set[str], write: Write
) -> None:
    def is_on(setting: str) -> bool:
        return settings.get(setting, "").lower() == "true"

    used = {
        **{f"the Delta feature {name}": name not in _WRITTEN for name in protocol.writer_features or ()},
        **{feature: note in column_notes for note, feature in _COLUMN_RULES.items()},
        "column mapping": mapping_mode(settings) != "none",
        "CHECK constraints": any(key.startswith("delta.constraints.") for key in settings),
        "delta.appendOnly": is_on("delta.appendOnly") and write.mode != Mode.APPEND,
        # Without change files, the feed would report every row of a rewritten file.
        "a change data feed": is_on("delta.enableChangeDataFeed") and write.mode in _REWRITING,
        # It would expire the pointer to the checkpoint.
        "delta.setTransactionRetentionDuration": "delta.setTransactionRetentionDuration" in settings
        and write.incremental,
    }
    for feature, is_used in used.items():
        if is_used:
            raise unsupported(location, feature, _HINT)
