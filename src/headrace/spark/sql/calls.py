"""One use of a function or an operator, as its translation sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headrace.spark.sql.casts import cast
from headrace.spark.sql.values import NULL, SIGNED, TEXT, Oracle, Refused, Value


@dataclass(frozen=True)
class Invocation:
    """A function or operator with its translated arguments. `kind` is the type of the result."""

    oracle: Oracle
    name: str
    args: Sequence[Value]
    kind: str

    @property
    def title(self) -> str:
        return f"the {'function' if self.name[0].islower() else 'operator'} {self.name}"

    def require(self, condition: object) -> None:
        if not condition:
            raise Refused(f"{self.title} on {', '.join(arg.kind for arg in self.args)}")

    def arg(self, index: int, kind: str | None = None) -> str:
        return cast(self.oracle, self.args[index], kind)

    def each(self, kind: str) -> list[str]:
        return [cast(self.oracle, arg, kind) for arg in self.args]

    def text(self, index: int) -> str:
        self.require(self.args[index].kind in (TEXT, NULL))
        return self.arg(index, TEXT)

    def integer(self, index: int) -> str:
        self.require(self.args[index].kind in (*SIGNED, NULL))
        return self.arg(index, "BIGINT")

    def known(self, index: int) -> str:
        return self.oracle.known(self.args[index], f"{self.title} with an argument")

    def whole(self, index: int) -> int:
        return self.oracle.whole(self.args[index], f"{self.title} with an argument")


Rule = Callable[[Invocation], str]
