"""The rules of a source joint."""

from dataclasses import replace

from headrace.spec.model import SourceJoint
from headrace.spec.rules import read_rules
from headrace.spec.rules.secrecy import masked_columns, uses_in


def with_rules(joint: SourceJoint, *, skips_missing: bool) -> SourceJoint:
    """Return a source with the rules that its settings declare."""
    rules = read_rules(joint.settings, skips_missing=skips_missing)
    has_native_sql = bool(joint.table.query or joint.native_filter)
    masked = masked_columns(rules.masks, uses_in(joint.selection), has_native_sql=has_native_sql)
    return replace(joint, rules=rules.all, masked=masked)
