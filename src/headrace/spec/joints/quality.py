"""Finds the assertions and audits of a project, in its joints and in files of their own, and adds them to it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostics, Place, ProjectError, suggest, warning
from headrace.spec.documents import Entries, parse_yaml, read_text
from headrace.spec.joints.checks import AUDITS, SECTIONS, build_check, declared_checks, is_empty_check
from headrace.spec.joints.substitution import check_with_values
from headrace.spec.model import Joint, SinkJoint
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold

_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Declared:
    """The keys of a check, and the name of its joint."""

    joint: str
    keys: Entries
    is_audit: bool


def checks_in(quality: object, place: Place, joint: str) -> list[Declared]:
    """Return the assertions and audits in the value of a `quality`."""
    return [
        Declared(joint, keys, section == AUDITS)
        for section in SECTIONS
        for keys in declared_checks(quality, place, section)
    ]


def checks_in_file(path: Path, place: Place, joints: list[str], beside: str | None = None) -> list[Declared]:
    """Return the checks in a file. Their joint is its `joint`, or the one `beside` it, or the one of its name."""
    document = parse_yaml(read_text(path, place), place) if path.suffix.lower() in _YAML else None
    wanted, where = beside or path.stem, place
    message = f"A file of checks is YAML, and is named after its joint. There is no joint for '{path.name}'."
    if isinstance(document, Entries) and "joint" in document:
        wanted, where = str(document.spellings.get("joint")), document.where("joint")
        document, message = document.without("joint"), f"There is no joint '{wanted}'."
    name = next((name for name in joints if fold(name) == fold(wanted)), None)
    if name is None or path.suffix.lower() not in _YAML:
        raise ProjectError(Code.UNKNOWN_NAME, message, suggest(wanted, joints), where)
    return checks_in(document, place, name)


def with_checks(
    joints: Mapping[str, Joint], checks: list[Declared], variables: Variables, problems: Diagnostics
) -> dict[str, Joint]:
    """Return the joints with a joint for each assertion, and with each audit in its sink."""
    joints = dict(joints)
    for number, declared in enumerate(checks):
        name, place = declared.joint, declared.keys.place
        if declared.is_audit and f"{name}:sink" in joints:
            name = f"{name}:sink"
        with problems.collect(place):
            if is_empty_check(declared.keys):
                message = f"The check {declared.keys['type']} names nothing to check, so it cannot fail."
                problems.append(warning(Code.NO_EFFECT, message, "Give it its keys, or remove it.", place))
                continue
            check = build_check(check_with_values(declared.keys, variables, problems), name, number)
            if (joint := joints.get(name)) is None:
                continue
            check = replace(check, part_of=joint.label)
            if not declared.is_audit:
                joints[check.name] = check
            elif not isinstance(joint, SinkJoint):
                message = f"An audit checks a written table, and '{joint.label}' is no sink."
                raise ProjectError(Code.BAD_SETTING, message, "Move it to a sink, or make it an assertion.")
            elif check.rejects:
                message = "An audit runs after the write, so it cannot set rows aside."
                raise ProjectError(Code.BAD_SETTING, message, "Make it an assertion.", check.where("severity"))
            else:
                joints[name] = replace(joint, audits=(*joint.audits, check))
    return joints
