"""What connectors and engines implement."""

from headrace.contract.assumed import AssumesTypes, Confirmed
from headrace.contract.bad_rows import BadRow, BadRows, SetsRowsAside
from headrace.contract.cancellation import cancellation, cancelled_by
from headrace.contract.changes import ChangeLog, Changes, KeepsLog, Subscription
from headrace.contract.connector import Connector, KeepsOpen, PoolsConnections
from headrace.contract.encoded import ENCODED_SCHEMA, EncodesRows, StagesEncoded
from headrace.contract.fields import is_hidden, mark_hidden, native_type, with_native_type, with_variant
from headrace.contract.instants import HoldsInstants, Instant
from headrace.contract.listing import ListsTables, LocatesTables
from headrace.contract.parts import HasParts, Parts
from headrace.contract.scan import EXACT, Hint, Pushdown, ScanPlan, ScanRequest, SortKey, Verdict, Window
from headrace.contract.sink import (
    LEDGER_SCHEMA,
    ChangesRows,
    NewCheckpoint,
    Outcome,
    SchemaChange,
    Sink,
    Stored,
)
from headrace.contract.source import Checksum, Checksums, Meter, Snapshot, Source, rows_only
from headrace.contract.together import DescribesTogether, SumsTogether, SurveysTogether
from headrace.options import Options, parse_options
from headrace.state.checkpoint import LogPosition
from headrace.tables import ListedTable, Mode, TableRef, Versions, Write

__all__ = [
    "ENCODED_SCHEMA",
    "EXACT",
    "LEDGER_SCHEMA",
    "AssumesTypes",
    "BadRow",
    "BadRows",
    "ChangeLog",
    "Changes",
    "ChangesRows",
    "Checksum",
    "Checksums",
    "Confirmed",
    "Connector",
    "DescribesTogether",
    "EncodesRows",
    "HasParts",
    "Hint",
    "HoldsInstants",
    "Instant",
    "KeepsLog",
    "KeepsOpen",
    "ListedTable",
    "ListsTables",
    "LocatesTables",
    "LogPosition",
    "Meter",
    "Mode",
    "NewCheckpoint",
    "Options",
    "Outcome",
    "Parts",
    "PoolsConnections",
    "Pushdown",
    "ScanPlan",
    "ScanRequest",
    "SchemaChange",
    "SetsRowsAside",
    "Sink",
    "Snapshot",
    "SortKey",
    "Source",
    "StagesEncoded",
    "Stored",
    "Subscription",
    "SumsTogether",
    "SurveysTogether",
    "TableRef",
    "Verdict",
    "Versions",
    "Window",
    "Write",
    "cancellation",
    "cancelled_by",
    "is_hidden",
    "mark_hidden",
    "native_type",
    "parse_options",
    "rows_only",
    "with_native_type",
    "with_variant",
]
