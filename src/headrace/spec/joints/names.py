"""Lets a sink have the name of another joint, as `sinks/orders.yaml` beside `sources/orders.yaml` does.

Such a sink is the joint `orders:sink`, with the label `orders`. SQL and files of checks mean the other by that name.
Commands mean the sink, as reports and hints do, and call the other `orders:source`, after its type.
"""

from collections.abc import Mapping
from dataclasses import replace

from headrace.errors import Code, Place, ProjectError
from headrace.spec.model import Joint
from headrace.sql.quoting import fold


class JointNames:
    """The names that a project's files have taken."""

    def __init__(self, replications: Mapping[str, Place]) -> None:
        self._taken = {(fold(name), sink): (name, at) for name, at in replications.items() for sink in (False, True)}
        """By the folded name and whether it is a sink's, its spelling and its place."""

    def take(self, name: str, is_sink: bool, place: Place) -> str:
        """Return a key for the joint. Raises if its name is taken, unless by its counterpart in the same spelling."""
        other = self._taken.get((fold(name), is_sink))
        counterpart = self._taken.get((fold(name), not is_sink))
        if counterpart and counterpart[0] != name:
            other = counterpart
        if other:
            message = f"The joint '{name}' is also defined in {other[1].file}."
            raise ProjectError(Code.DUPLICATE_NAME, message, "Give one of them another 'name'.", place)
        self._taken[fold(name), is_sink] = name, place
        return f"{name}:sink" if is_sink else name

    def reserve(self, name: str, place: Place) -> None:
        """Note a file that could not be read, so that a sink of its name does not seem to read itself."""
        self._taken.setdefault((fold(name), False), (name, place))

    def final(self, key: str) -> str:
        """Return the name of the joint with a key from `take`, once all names are taken."""
        name = key.removesuffix(":sink")
        return name if (fold(name), True) in self._taken and (fold(name), False) not in self._taken else key

    def named(self, joints: Mapping[str, Joint]) -> dict[str, Joint]:
        """Return the joints, which are given by their keys, under their final names."""
        found = {}
        for key, joint in joints.items():
            name = self.final(key)
            found[name] = joint if name == joint.name else replace(joint, name=name, part_of=joint.name)
        return found


def command_names(joints: Mapping[str, Joint]) -> dict[str, tuple[str, ...]]:
    """Return the names that commands take for each sink that shares its name, and for the other joint."""
    groups: dict[str, tuple[str, ...]] = {}
    for sink in joints.values():
        if sink.type == "sink" and (other := joints.get(sink.part_of or "")):
            groups |= {other.name: (sink.name,), sink.name: (sink.name,), f"{other.name}:{other.type}": (other.name,)}
    return groups
