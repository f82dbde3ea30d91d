"""The last step of a dataflow, which selects, drops and renames columns."""

from collections.abc import Sequence

from headrace.errors import Code, ProjectError
from headrace.spec.column_names import AUDIT_COLUMNS
from headrace.spec.dataflows.steps import TransformStep
from headrace.spec.dataflows.transforms import Transforms
from headrace.spec.model import Columns
from headrace.spec.rules.columns import find_columns
from headrace.sql.quoting import fold, quote_name


def projection(transforms: Transforms, ordering: Sequence[str]) -> TransformStep:
    """Return the last step. `ordering` are the columns that a deduplication uses."""
    keys, where = transforms.keys, transforms.entries.where
    renames, skips = keys.rename_columns or {}, transforms.settings.missing_column_policy == "ignore"
    partitions = list(map(transforms.first_name, transforms.partitions))
    if needed := [name for name in keys.drop_columns or () if transforms.is_among(name, partitions)]:
        message, hint = f"'{needed[0]}' partitions the destination.", "Take it out of 'drop_columns'."
        raise ProjectError(Code.BAD_SETTING, message, hint, where("drop_columns"))

    def outputs(names: Columns | None) -> str:
        if keys.select_columns:
            audit = AUDIT_COLUMNS if transforms.shaping.audit_columns else ()
            selected = [name for name in keys.select_columns if fold(name) not in audit]
            kept = find_columns(selected, names, skips, where("select_columns"))
            kept += [transforms.find(name, names, transforms.entries.place) for name in (*partitions, *transforms.kept)]
        else:
            dropped = set(find_columns(keys.drop_columns or (), names, skips, where("drop_columns")))
            wanted = {*renames, *transforms.partitions, *transforms.added, *transforms.kept}
            dropped |= set(transforms.hidden_columns(ordering)) - wanted
            kept = [name for name in names or () if name not in dropped]
        if not (kept := list(dict.fromkeys(kept))):
            raise ProjectError(Code.BAD_SETTING, "No column is left to write.", "Keep at least one.")
        new = {
            found: name
            for old, name in renames.items()
            for found in find_columns([old], kept, skips, where("rename_columns"))
        }
        final = [fold(new.get(name, name)) for name in kept]
        if twice := [name for name in new.values() if final.count(fold(name)) > 1]:
            message = f"After the renames there are two columns named '{twice[0]}'."
            raise ProjectError(Code.DUPLICATE_COLUMN, message, "Drop or rename the other.", where("rename_columns"))
        return ", ".join(quote_name(old) + (f" AS {quote_name(new[old])}" if old in new else "") for old in kept)

    place = where("select_columns" if keys.select_columns else "drop_columns")
    untyped = outputs(None) if keys.select_columns and not skips else "*"
    return TransformStep(place, lambda columns, _: (outputs(columns), ""), (untyped, ""))
