"""The aggregate functions, over groups or over windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headrace.spark.sql import values
from headrace.spark.sql.casts import Invocation, convert, fitted, member, string
from headrace.spark.sql.values import FLOATS, INTEGERS, NULL, TEXT, Refused, SparkSortKey, require_comparable


@dataclass(frozen=True)
class Aggregate(Invocation):
    """One call of an aggregate or window function, with its DISTINCT, ORDER BY, FILTER and OVER."""

    is_distinct: bool = False
    order: Sequence[SparkSortKey] = ()
    condition: str = ""
    over: str = ""

    def spark(self, function: str, *args: str) -> str:
        """Spell the call for Spark. It has no FILTER on a window, so the first argument is NULL in rows left out."""
        listed = ", ".join([self.kept(args[0]), *args[1:]])
        return f"{function}({'DISTINCT ' if self.is_distinct else ''}{listed}){self.over}"

    def kept(self, sql: str) -> str:
        return f"IF({self.condition}, {sql}, NULL)" if self.condition else sql


def _count(call: Aggregate) -> str:
    if not call.args:
        return call.spark("count", "1")
    return call.spark("count", member(call.arg(0), call.args[0].kind) if call.is_distinct else call.arg(0))


def _total(call: Aggregate) -> tuple[str, str, int]:
    """The operand, its sum, and the scale of both. Integers add as decimals, which do not overflow at 64 bits."""
    kind = call.args[0].kind
    if kind in FLOATS:
        number, scale = member(call.arg(0, "DOUBLE"), "DOUBLE"), 0
    else:
        call.require(values.is_number(kind) or kind in ("BOOLEAN", NULL))
        precision, scale = values.exact_digits(kind) or (1, 0)
        number = call.arg(0, f"DECIMAL({min(38, max(precision + 4, 19))},{scale})")
    return number, call.spark("sum", number), scale


def _average(call: Aggregate) -> str:
    call.require(call.kind == "DOUBLE")
    number, total, scale = _total(call)
    total = convert(total, f"DECIMAL(38,{scale})", "DOUBLE")
    return f"({total} / nullif({call.spark('count', number)}, 0))"


def _extreme(call: Aggregate) -> str:
    call.require(len(call.args) == 1)
    require_comparable(call.kind, call.title)
    return call.spark(call.name, call.arg(0, call.kind))


def _as_it_is(call: Aggregate) -> str:
    call.require(call.kind == ("BOOLEAN" if call.name.startswith("bool_") else "DOUBLE"))
    return call.spark(call.name, call.arg(0, call.kind))


def _count_if(call: Aggregate) -> str:
    call.require(not call.is_distinct)
    return fitted(call.spark("sum", f"CAST({call.arg(0, 'BOOLEAN')} AS INT)"), call.kind)


def _median(call: Aggregate) -> str:
    call.require(call.args[0].kind in (*INTEGERS, "DOUBLE") and not call.over and not call.is_distinct)
    return call.spark("percentile", call.arg(0, "DOUBLE"), "0.5D")


def _at_extreme(call: Aggregate) -> str:
    call.require(len(call.args) == 2 and not call.order)
    require_comparable(call.args[1].kind, call.title)
    function, value = "max_by" if "max" in call.name else "min_by", call.arg(0, call.kind)
    return f"{function}({value}, {call.kept(f'IF({value} IS NULL, NULL, {call.arg(1)})')}){call.over}"


def _pick(call: Aggregate) -> str:
    """Translate `first` and its kin. Without ORDER BY any row will do, but over a window its order counts."""
    value, skips_nulls = call.arg(0, call.kind), call.name == "any_value"
    if call.over:
        call.require(skips_nulls or not call.condition)
        return call.spark("last" if call.name == "last" else "first", value, str(skips_nulls))
    if len({key.descending for key in call.order}) > 1:
        raise Refused(f"{call.title} with both ASC and DESC")
    descending = any(key.descending for key in call.order)
    fields = [f"({key.sql} IS NULL) = {key.nulls_first == descending}, {key.sql}" for key in call.order]
    rank = f"struct({', '.join(fields) or '0'})"
    rank = call.kept(f"IF({value} IS NULL, NULL, {rank})" if skips_nulls else rank)
    return f"{'max_by' if descending != (call.name == 'last') else 'min_by'}({value}, {rank})"


def _string_agg(call: Aggregate) -> str:
    call.require(not call.over)
    text = call.arg(0, TEXT)
    if call.is_distinct and call.order and (call.condition or [key.sql for key in call.order] != [text]):
        raise Refused(f"{call.title} with DISTINCT and FILTER, or an order by anything but its text")
    order = f" WITHIN GROUP (ORDER BY {', '.join(map(str, call.order))})" if call.order else ""
    return call.spark("listagg", text, string(call.known(1) if len(call.args) > 1 else ",")) + order


RULES: dict[str, Callable[[Aggregate], str]] = {
    **dict.fromkeys(("count", "count_star"), _count),
    **dict.fromkeys(("count_if", "countif"), _count_if),
    **dict.fromkeys(("avg", "mean"), _average),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("arg_max", "argmax", "max_by", "arg_min", "argmin", "min_by"), _at_extreme),
    **dict.fromkeys(("first", "last", "arbitrary", "any_value"), _pick),
    **dict.fromkeys(("string_agg", "group_concat", "listagg"), _string_agg),
    **dict.fromkeys(("bool_and", "bool_or"), _as_it_is),
    **dict.fromkeys(("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop"), _as_it_is),
    "sum": lambda call: fitted(_total(call)[1], call.kind),
    "median": _median,
}


def aggregate(call: Aggregate) -> str:
    if call.over and (call.is_distinct or call.order):
        raise Refused(f"{call.title} over a window with its own DISTINCT or ORDER BY")
    if call.is_distinct:
        require_comparable(call.args[0].kind, "DISTINCT")
    call.require(call.kind != NULL)
    return RULES[call.name](call)
