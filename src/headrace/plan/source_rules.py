"""Applies the value rules, hashes and masks of a source joint to its outputs, as further expressions of it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from headrace.errors import Code, ProjectError, located
from headrace.plan.sources import ResolvedSource, SourceResolver
from headrace.sql.column_refs import ColumnRef
from headrace.sql.expression import Expression

TypesOf = Callable[[ResolvedSource], Mapping[ColumnRef, str | None]]


def resolve_with_rules(resolver: SourceResolver, types_of: TypesOf) -> ResolvedSource:
    """Resolve a source. Its filter, order and watermarks see the values as they were read, and all else the result."""
    source = resolver.resolve()
    for rule in () if source.unexpanded else source.joint.rules:
        types = types_of(source)
        try:
            with located(rule.place):
                computed = rule.compute({name: types.get(ref) for name, ref in source.outputs})
        except ProjectError as error:
            if not (source.joint.is_replicated and error.diagnostics[0].code == Code.UNKNOWN_COLUMN):
                raise
            # As with any column that a source lacks, this table cannot be read, and the others can.
            [found] = error.diagnostics
            hint = f"{found.hint} If only some tables have it, set missing_column_policy: ignore."
            resolver.problems.append(
                replace(found, message=f"{source.joint.label}: {found.message}", hint=hint).as_warning()
            )
            break
        for name, sql in computed.items():
            resolver.put_output(name, Expression.parse(sql), rule.place)
        source = replace(source, outputs=tuple(resolver.outputs.values()))
    return source
