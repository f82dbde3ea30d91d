"""`replace_by_watermark` of a destination."""

from headrace.errors import Code, Diagnostics, ProjectError, warning
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, as_mapping, listed

BY_WATERMARK = "replace_by_watermark"


class WindowKeys(Options, frozen=True, kw_only=True):
    replace_by_watermark: bool = False


def read_window(source: Entries, destination: Entries, remarks: Diagnostics) -> tuple[str, ...]:
    """Return the watermarks in whose window a destination's rows are replaced; none if they are not."""
    configure = as_mapping(destination.get("configure"), "'configure'", destination.where("configure"))
    if not parse_options(WindowKeys, configure.only(BY_WATERMARK), "'configure'", configure.where).replace_by_watermark:
        return ()
    place, declared = configure.where(BY_WATERMARK), source.get("watermark_columns")
    if destination.get("load_type") != "merge_overwrite":
        message = f"'{BY_WATERMARK}' needs the load type merge_overwrite."
        raise ProjectError(Code.BAD_SETTING, message, "Set that, or remove it.", place)
    if not (watermarks := listed(declared) if isinstance(declared, str | list) else ()):
        message = f"'{BY_WATERMARK}' has no effect: the source has no 'watermark_columns', so rows are replaced by key."
        remarks.append(warning(Code.NO_EFFECT, message, "Name the column, or remove it.", place))
    return watermarks
