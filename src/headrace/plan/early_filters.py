"""Refuses a source's filter that names a column from before or after the read."""

from headrace.errors import Code, Diagnostics, Place
from headrace.plan.sources import ResolvedSource
from headrace.sql.native import columns_in
from headrace.sql.quoting import fold

_NOT_COLUMNS = ("current_role", "current_schema", "session_user", "system_user", "user", "utc_date", "utc_timestamp")


def check_filter_columns(source: ResolvedSource, dialect: str | None, problems: Diagnostics) -> None:
    """Check a source whose columns are known. A table has system columns too, so there the database judges."""
    joint = source.joint
    named: list[tuple[str, Place]] = [
        (name, found.place) for found in source.declared.values() if found.is_filter for name in found.unknown
    ]
    if joint.native_filter and dialect:
        known = {fold(ref.name) for ref in source.base}
        names = columns_in(joint.native_filter.sql, dialect)
        named += [(name, joint.native_filter.place) for name in names if fold(name) not in known]
    is_native_query = joint.native_filter and joint.table.query and dialect
    later = "transform.filter_expression" if joint.part_of else "the WHERE of a SQL joint"
    for name, place in dict.fromkeys(named):
        if fold(name) in map(fold, joint.added_columns):
            message = f"The source's filter names '{name}', which a transform adds after the read."
            problems.error(Code.FILTER_TOO_EARLY, message, f"Move the condition to {later}.", place)
        elif is_native_query and fold(name) not in _NOT_COLUMNS:
            message = f"The source's filter names '{name}', which the query does not return: it is hidden inside."
            hint = f"Return it from the query, or filter inside the query. A computed column is filtered in {later}."
            problems.error(Code.FILTER_TOO_EARLY, message, hint, place)
