"""Headrace's dataclasses behave as the standard ones do."""

import copy
import dataclasses
import inspect
import math
from dataclasses import field, replace

import pytest

from headrace import classes

OPTIONS = [{}, {"frozen": True}, {"frozen": True, "eq": False}, {"frozen": True, "kw_only": True}, {"repr": False}]


def observations(dataclass, options):
    @dataclass(**options)
    class Empty:
        pass

    @dataclass(**options)
    class Base:
        a: object

    @dataclass(**options)
    class Wide(Base):
        last: int = field(default=0, kw_only=True)
        items: tuple = field(default_factory=tuple)
        unseen: int = field(default=1, compare=False, repr=False)

        def __post_init__(self):
            if self.last < 0:
                raise ValueError

    @dataclass(**options)
    class OwnHash(Base):
        def __hash__(self):
            return 7

    class Plain(Wide):
        def __init__(self):
            super().__init__(a=1)
            self.own = 2

    wide = Wide(a=1, items=(2,))
    trials = [
        lambda: vars(Plain()),
        lambda: setattr(Plain(), "a", 2),
        lambda: delattr(Plain(), "own"),
        lambda: vars(Wide(1, (2,), 3)),
        lambda: Wide(1, (2,), 3, 4),
        lambda: Wide(),
        lambda: Wide(a=1, b=2),
        lambda: Wide(a=1, last=-1),
        lambda: vars(replace(wide, last=5)),
        lambda: repr(wide).partition(" at 0x")[0],
        lambda: [wide == other for other in (copy.deepcopy(wide), replace(wide, unseen=9), replace(wide, a=2), 1)],
        lambda: (Empty() == Empty(), Base(a=1) == OwnHash(a=1), Base(a=math.nan) == Base(a=math.nan)),
        lambda: (hash(wide) == hash((1, 0, (2,))), hash(Base(a=1)) == hash((1,)), hash(Empty()) == hash(())),
        lambda: hash(OwnHash(a=1)),
        lambda: [(each.name, each.kind) for each in inspect.signature(Wide).parameters.values()],
        lambda: Wide.__match_args__,
        lambda: setattr(wide, "a", 2),
        lambda: setattr(wide, "other", 2),
        lambda: delattr(wide, "a"),
    ]
    for trial in trials:
        try:
            yield trial()
        except (TypeError, ValueError, AttributeError) as error:
            yield type(error)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_class_behaves_as_a_standard_dataclass(options):
    assert list(observations(classes.dataclass, options)) == list(observations(dataclasses.dataclass, options))
