"""Gives the keys of a dataflow or a connection the values of their variables."""

from headrace.errors import Diagnostics
from headrace.spec.documents import Entries
from headrace.spec.placeholders import Role
from headrace.spec.substitution import Keys, Substitution
from headrace.spec.variables import Variables

_OF_A_FLOW = {
    **dict.fromkeys(("transform.filter_expression", "transform.additional_columns.expression"), Role.SQL),
    "destination.partition_columns.expression": Role.SQL,
    **dict.fromkeys(("source.query", "source.filter_expression"), Role.NATIVE_SQL),
    **dict.fromkeys(("source.table", "source.schema_name", "destination.table", "destination.schema_name"), Role.TABLE),
    "source.on_bad_row.table": Role.TABLE,
    "description": Role.PROSE,
}
_OF_A_CONNECTION = {
    **dict.fromkeys(("base_path", "path", "database", "warehouse"), Role.PATH),
    **dict.fromkeys(("url", "uri", "base_url", "token_url", "endpoint_url"), Role.URL),
    "endpoint": Role.URL_PATH,
}


def flow_with_values(entries: Entries, variables: Variables, warnings: Diagnostics) -> Entries:
    """Return the keys of a dataflow or a connection, with values. A source's SQL waits for its connection's type."""
    return _OfAFlow(variables, warnings).whole(entries)


class _OfAFlow(Substitution):
    def role_of(self, keys: Keys) -> Role:
        if keys[-2:-1] == ("configure",):
            return _OF_A_CONNECTION.get(keys[-1], Role.TEXT)
        if keys[-4:-2] == ("configure", "endpoints") and keys[-1] == "endpoint":
            return Role.URL_PATH
        return _OF_A_FLOW.get(".".join(keys), Role.TEXT)
