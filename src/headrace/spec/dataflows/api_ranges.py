"""The keys by which a dataflow sends its watermark to an API, as an endpoint's `range_params`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec

from headrace.errors import Code, Diagnostic, ProjectError, tuning_notice, warning
from headrace.options import Options
from headrace.spec.documents import Entries
from headrace.spec.model import Watermark
from headrace.sql.quoting import fold
from headrace.tables import REQUEST_END

OLDER_KEYS = {"watermark_param_mapping": "watermark_params", "watermark_param_format": "time_format"}
OLDER_KEYS |= {"watermark_to_param": "watermark_to_param"}
"""Those of DataCoolie 0.1, each with its name in an endpoint."""

_LOCATIONS = {"params": "query", "body": "body", None: None}
_INTEGERS = ("int", "native_integer", "number")


class BoundKeys(Options, frozen=True, kw_only=True):
    name: str
    location: Literal["params", "body"] | None = None
    operator: Literal[">=", ">", "<", "<="] | None = None


class BindingKeys(Options, frozen=True, kw_only=True):
    lower: str | BoundKeys | None = None
    upper: str | BoundKeys | None = None
    format: str = "iso"
    response_column: str | msgspec.UnsetType | None = msgspec.UNSET
    watermark_value: Literal["observed_max", "request_end"] = "observed_max"


class RangeKeys(Options, frozen=True, kw_only=True):
    range_param_mapping: dict[str, BindingKeys] | None = None
    watermark_param_mapping: dict[str, str] | None = None
    watermark_to_param: str | None = None
    watermark_param_format: Literal["iso", "date", "datetime", "datetime_ms", "timestamp", "timestamp_ms"] | None = None
    watermark_param_location: Literal["params", "body"] | None = None
    watermark_to_param_timezone: str | None = None
    watermark_range_interval_unit: Literal["hour", "day", "month", "year"] | None = None
    watermark_range_interval_amount: Annotated[int, msgspec.Meta(ge=1)] | None = None
    watermark_range_start: Any = None
    watermark_range_max_workers: Annotated[int, msgspec.Meta(ge=1)] | None = None
    watermark_range_to_exclusive_offset: Literal["1ms", "1s", "1day"] | None = None


def range_options(keys: RangeKeys, configure: Entries) -> dict[str, object]:
    """Return the options of an endpoint for these keys."""
    older = [key for key in (*OLDER_KEYS, "watermark_param_location") if getattr(keys, key)]
    if keys.range_param_mapping and older:
        message = f"'range_param_mapping' takes the place of '{older[0]}'."
        raise ProjectError(Code.BAD_SETTING, message, "Keep one of them.", configure.where(older[0]))
    is_ranged = keys.watermark_range_interval_unit or keys.watermark_param_location
    if not (keys.range_param_mapping or is_ranged or (older and keys.watermark_to_param_timezone)):
        return {OLDER_KEYS[key]: getattr(keys, key) for key in older}
    if not (bindings := keys.range_param_mapping or _older_bindings(keys)):
        key = next(key for key in ("watermark_range_interval_unit", *older) if getattr(keys, key))
        message = f"'{key}' is set, and no column is mapped to a parameter."
        raise ProjectError(Code.BAD_SETTING, message, "Add 'range_param_mapping'.", configure.where(key))
    if keys.watermark_range_interval_unit and len(bindings) > 1:
        message, place = "Slices are of one column.", configure.where("watermark_range_interval_unit")
        raise ProjectError(Code.BAD_SETTING, message, "Map only the watermark column to parameters.", place)
    return {"range_params": {_column(name, found, configure): _range(found, keys) for name, found in bindings.items()}}


def _older_bindings(keys: RangeKeys) -> dict[str, BindingKeys]:
    location, form = keys.watermark_param_location, keys.watermark_param_format or "iso"
    # Nothing says whether the API's end is inclusive. Slices are right either way.
    upper = BoundKeys(name=name, location=location, operator="<=") if (name := keys.watermark_to_param) else None
    return {
        column: BindingKeys(
            lower=BoundKeys(name=name, location=location), upper=upper, format=form, watermark_value="request_end"
        )
        for column, name in (keys.watermark_param_mapping or {}).items()
    }


def _column(name: str, binding: BindingKeys, configure: Entries) -> str:
    """Return the column of the rows that a binding's parameters compare."""
    if binding.response_column is None and binding.watermark_value != "request_end":
        message = f"The range of '{name}' has no 'response_column', so no row shows its greatest value."
        hint = "Name the column, or set watermark_value: request_end."
        raise ProjectError(Code.BAD_SETTING, message, hint, configure.where("range_param_mapping"))
    return name if binding.response_column is msgspec.UNSET else binding.response_column or REQUEST_END


def _range(binding: BindingKeys, keys: RangeKeys) -> dict[str, object]:
    form = binding.format.lower()
    found: dict[str, object] = {
        "lower": _bound(binding.lower, ">="),
        "upper": _bound(binding.upper, "<"),
        "format": "integer" if form in _INTEGERS else form,
        "time_zone": keys.watermark_to_param_timezone or "UTC",
        "until_now": binding.watermark_value == "request_end",
    }
    if keys.watermark_range_interval_unit:
        found["slices"] = {
            "unit": keys.watermark_range_interval_unit,
            "amount": keys.watermark_range_interval_amount or 1,
            "start": keys.watermark_range_start,
            "concurrency": keys.watermark_range_max_workers and min(keys.watermark_range_max_workers, 64),
            "end_offset": keys.watermark_range_to_exclusive_offset,
        }
    return found


def _bound(given: str | BoundKeys | None, operator: str) -> dict[str, str | None] | None:
    if (keys := BoundKeys(name=given) if isinstance(given, str) else given) is None:
        return None
    return {"name": keys.name, "location": _LOCATIONS[keys.location], "operator": keys.operator or operator}


def in_rows(watermark: Watermark, keys: RangeKeys, configure: Entries) -> Watermark:
    """Return a watermark with the columns that stand for its own in the rows."""
    bindings = keys.range_param_mapping or {}
    columns = {fold(name): _column(name, found, configure) for name, found in bindings.items()}
    return replace(watermark, columns=tuple(columns.get(fold(name), name) for name in watermark.columns))


def idle_keys(configure: Entries) -> Iterator[Diagnostic]:
    """Yield a notice or a warning for each key of slices, if there are none."""
    if configure.get("watermark_range_interval_unit"):
        return
    for key in (key for key, value in configure.items() if key.startswith("watermark_range_") and value is not None):
        if key == "watermark_range_start":
            message = f"'{key}' has no effect: only slices start there."
            yield warning(Code.NO_EFFECT, message, "Add 'watermark_range_interval_unit'.", configure.where(key))
        else:
            yield tuning_notice(key, configure.where(key))
