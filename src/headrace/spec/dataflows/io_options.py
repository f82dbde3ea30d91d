"""`read_options`, `write_options` and `merge_options`, which DataCoolie hands to Polars or Spark as they are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from headrace.errors import Code, Diagnostics, ProjectError, suggest, tuning_notice
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.model import SinkJoint
from headrace.tables import Mode

WRITING_KEYS = ("write_options", "merge_options")

_READ_TUNING = (
    *("multiLine", "multiline", "infer_schema_length", "samplingRatio", "low_memory", "rechunk", "cache", "parallel"),
    *("batch_size", "use_statistics", "mergeSchema"),
)
_WRITE_TUNING = (
    *("row_group_size", "data_page_size", "statistics", "maintain_order", "batch_size", "batchsize", "mkdir", "name"),
    *("sync_on_close", "engine", "check_extension", "maxRecordsPerFile", "parquet.block.size", "numPartitions"),
    *("optimizeWrite", "autoCompact", "target_file_size", "writer_properties", "userMetadata", "description"),
    *("write.parquet.compression-codec", "target-file-size-bytes", "fanout-enabled", "recordName", "recordNamespace"),
    *("source_alias", "target_alias", "streamed_exec", "max_spill_size", "max_temp_directory_size"),
)
_SPELLINGS = {"sep": "delimiter", "separator": "delimiter", "include_header": "header", "codec": "compression"}
_SPELLINGS |= {"quoteAll": "quote_all", "lineSep": "line_terminator"}
_OF_FILES = ("compression", "compression_level")
_OF_CSV = ("delimiter", "header", "quote_all", "line_terminator")
_AS_WRITTEN: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("quote", "quote_char", "escape"), ('"',)),
    **dict.fromkeys(("encoding", "charset"), ("utf-8", "utf8")),
    **dict.fromkeys(("null_value", "nullValue"), ("",)),
    **dict.fromkeys(("include_bom", "decimal_comma", "ignoreNullFields"), ("false",)),
    "quote_style": ("necessary", "always"),
    "partitionOverwriteMode": ("static",),
}
"""Options that are taken only with the values that say what Headrace does."""


class SchemaKeys(Options, frozen=True, kw_only=True):
    mergeSchema: bool = True
    overwriteSchema: bool = True
    schema_mode: Literal["merge", "overwrite"] | None = "merge"


def drop_read_tuning(configure: Entries, notices: Diagnostics) -> None:
    """Take those keys out of `read_options` that change no row. The layout of JSON, for one, is always detected."""
    if isinstance(given := configure.get("read_options"), Entries):
        notices += (tuning_notice(key, given.where(key)) for key in given if key in _READ_TUNING)
        configure["read_options"] = given.without(*_READ_TUNING)


def with_write_options(sink: SinkJoint, form: str, layers: tuple[Entries, ...], notices: Diagnostics) -> SinkJoint:
    """Return the sink with the options of each `configure` over those of the ones before. `form` is its format."""
    merges = sink.write.mode in (Mode.MERGE, Mode.DELETE_INSERT, Mode.SCD2)
    given, options, schema = Entries(sink.place), dict(sink.table.options), Entries(sink.place)
    for group, layer in ((group, layer) for group in WRITING_KEYS for layer in layers):
        entries = as_mapping(layer.get(group), f"'{group}'", layer.where(group))
        if group == "write_options" or merges:
            for key in entries:
                given.put(_SPELLINGS.get(key, key), entries[key], entries.where(key))
        elif entries and layer is layers[-1]:
            notices.append(tuning_notice(group, layer.where(group)))
    taken = (*_OF_FILES, *_OF_CSV) if form == "csv" else () if form in ("delta", "iceberg", "sql") else _OF_FILES
    for key, value in given.items():
        if key in taken:
            options[key] = value
        elif key in SchemaKeys.__struct_fields__:
            schema.put(key, value, given.where(key))
        elif key in (*_OF_FILES, *_OF_CSV, *_WRITE_TUNING):
            notices.append(tuning_notice(key, given.where(key)))
        elif str(value).lower() not in _AS_WRITTEN.get(key, ()):
            raise _lacking(key, given)
        elif (key, value, form) == ("quote_style", "always", "csv"):
            options["quote_all"] = True
    keys = parse_options(SchemaKeys, schema, "'write_options'", schema.where)
    evolves = sink.write.evolves and keys.mergeSchema and keys.overwriteSchema and keys.schema_mode is not None
    return replace(sink, table=replace(sink.table, options=options), write=replace(sink.write, evolves=evolves))


def _lacking(key: str, given: Entries) -> ProjectError:
    message = f"Headrace lacks the writer's option '{key}', which could change the rows."
    hint = f"Remove it, and shape the values in 'transform'. {suggest(key, (*_OF_FILES, *_OF_CSV))}"
    if key in _AS_WRITTEN:
        hint = f"Remove it, or set it to {' or '.join(map(repr, _AS_WRITTEN[key]))}."
    return ProjectError(Code.UNSUPPORTED, message, hint, given.where(key))
