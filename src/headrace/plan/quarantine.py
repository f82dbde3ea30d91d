"""Makes the checks with `severity: quarantine` take their failing rows out of a joint.

before: orders                 and a check that fails where id IS NULL
after:  __orders.unchecked     the joint as it was declared
        the check              FROM __orders.unchecked WHERE id IS NULL
        orders                 FROM __orders.unchecked WHERE (id IS NULL) IS NOT TRUE

So to pushdown, replays, mirrors and engines a quarantine is an ordinary filter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from headrace.spec.keys import entries_at
from headrace.spec.model import CheckJoint, Joint, Pipeline, SinkJoint, SqlJoint, Text
from headrace.sql.quoting import quote_name


def with_quarantines(pipeline: Pipeline) -> Pipeline:
    checks: dict[str, list[CheckJoint]] = {}
    for joint in pipeline.joints.values():
        if isinstance(joint, CheckJoint) and joint.rejects:
            checks.setdefault(joint.subject, []).append(joint)
    joints = dict(pipeline.joints)
    for name, own in checks.items():
        joints |= {joint.name: joint for joint in _divided(joints[name], own)}
    return replace(pipeline, joints=joints) if checks else pipeline


def unchecked(pipeline: Pipeline, name: str) -> Joint:
    """Return a joint as it is before its quarantine, if it has one."""
    return pipeline.joints.get(_unchecked_name(name)) or pipeline.joints[name]


def _unchecked_name(name: str) -> str:
    return f"__{name}.unchecked"


def _divided(joint: Joint, checks: Sequence[CheckJoint]) -> Iterator[Joint]:
    """Yield the joints that take the place of `joint` and its `checks`. A row goes to the first check that it fails."""
    before, own = _unchecked_name(joint.name), quote_name(joint.name)
    # A condition may name the joint, and then means all of its rows.
    rows = f"WITH {own} AS NOT MATERIALIZED (SELECT * FROM {quote_name(before)}) SELECT * FROM {own} WHERE"
    cases = ""
    for check in checks:
        query = Text(
            f"{rows} CASE {cases}ELSE {check.failing} END" if cases else f"{rows} {check.failing}", check.place
        )
        yield replace(check, query=query, upstream=(before,), subject=before)
        cases += f"WHEN {check.failing} THEN false "
    passing = Text(f"{rows} CASE {cases}ELSE true END", checks[0].place)
    shared = SqlJoint(
        name=joint.name,
        place=joint.place,
        settings=entries_at(joint.place, engine=joint.engine),
        part_of=joint.part_of,
        tags=joint.tags,
        is_replicated=joint.is_replicated,
        query=passing,
        is_quarantine=True,
    )
    if isinstance(joint, SinkJoint):
        own_rows = replace(shared, query=joint.query, upstream=joint.upstream, is_quarantine=False)
        yield replace(own_rows, name=before, column_names=joint.column_names, part_of=joint.label, tags=())
        yield replace(joint, query=passing, upstream=(), is_quarantine=True)
    else:
        yield replace(joint, name=before, part_of=joint.label, tags=())
        yield shared
