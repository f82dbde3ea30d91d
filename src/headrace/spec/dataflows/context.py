"""What the dataflows of one document share."""

from collections.abc import Mapping

from headrace.classes import dataclass
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.dataflows.followers import Followers
from headrace.spec.dataflows.home import Home
from headrace.spec.dataflows.table_hints import TableHints
from headrace.spec.documents import Entries
from headrace.spec.variables import Variables


@dataclass(frozen=True)
class Context:
    """The connections, variables and defaults of a document. A connection is None if it is broken."""

    connections: Mapping[str, NamedConnection | None]
    variables: Variables
    hints: TableHints
    followers: Followers
    home: Home
    shaping: Entries
    """The defaults of `audit_columns` and `column_names`."""
    is_offline: bool = False
    """Whether a dataflow is built though its storage is missing."""
