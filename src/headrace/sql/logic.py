"""AND and OR over any kind of leaf.

There is no NOT: negation lives in the leaves. Replacing any leaf by TRUE therefore only ever lets more rows through,
and a leaf that is NULL for a row counts as false.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

L = TypeVar("L")
M = TypeVar("M")
L_co = TypeVar("L_co", covariant=True)


class Tree(Generic[L_co]):
    """An And, an Or, or a leaf. Leaf classes derive from `Tree[TheirUnion]`."""


@dataclass(frozen=True)
class And(Tree[L_co]):
    """A conjunction. With no parts it is TRUE."""

    parts: tuple[Tree[L_co], ...]


@dataclass(frozen=True)
class Or(Tree[L_co]):
    """A disjunction. With no parts it is FALSE."""

    parts: tuple[Tree[L_co], ...]


TRUE: And[Any] = And(())
FALSE: Or[Any] = Or(())


def all_of(parts: Iterable[Tree[L]]) -> Tree[L]:
    """The AND of `parts`: flat, without repeats, TRUE when there are none."""
    flat = tuple(dict.fromkeys(inner for part in parts for inner in conjuncts(part)))
    if FALSE in flat:
        return FALSE
    return flat[0] if len(flat) == 1 else And(flat)


def any_of(parts: Iterable[Tree[L]]) -> Tree[L]:
    """The OR of `parts`: flat, without repeats, FALSE when there are none."""
    flat = tuple(dict.fromkeys(inner for part in parts for inner in (part.parts if isinstance(part, Or) else (part,))))
    if TRUE in flat:
        return TRUE
    return flat[0] if len(flat) == 1 else Or(flat)


def factored_or(parts: list[Tree[L]]) -> Tree[L]:
    """The OR of `parts`, with what they all have in common in front: `(a AND b) OR (a AND c)` is `a AND (b OR c)`."""
    common = set(conjuncts(parts[0])).intersection(*map(conjuncts, parts[1:]))
    rest = any_of(all_of(inner for inner in conjuncts(part) if inner not in common) for part in parts)
    return all_of([*(inner for inner in conjuncts(parts[0]) if inner in common), rest])


def conjuncts(tree: Tree[L]) -> tuple[Tree[L], ...]:
    return tree.parts if isinstance(tree, And) else (tree,)


def leaves(tree: Tree[L]) -> Iterator[L]:
    if isinstance(tree, And | Or):
        for part in tree.parts:
            yield from leaves(part)
    else:
        yield cast("L", tree)


def map_leaves(tree: Tree[L], change: Callable[[L], Tree[M]]) -> Tree[M]:
    if isinstance(tree, And):
        return all_of(map_leaves(part, change) for part in tree.parts)
    if isinstance(tree, Or):
        return any_of(map_leaves(part, change) for part in tree.parts)
    return change(cast("L", tree))


def spell(tree: Tree[L], leaf: Callable[[L], str]) -> str:
    """The tree as SQL, given how to spell a leaf. Long chains are grouped, as parsers limit their depth."""
    if not isinstance(tree, And | Or):
        return leaf(cast("L", tree))
    if not tree.parts:
        return "1 = 1" if isinstance(tree, And) else "1 = 0"
    word = " AND " if isinstance(tree, And) else " OR "
    parts = [f"({spell(part, leaf)})" if isinstance(part, And | Or) else spell(part, leaf) for part in tree.parts]
    while len(parts) > 100:
        parts = [f"({word.join(parts[start : start + 100])})" for start in range(0, len(parts), 100)]
    return word.join(parts)
