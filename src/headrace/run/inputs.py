"""Takes in the rows of a copy that can be read only once, so that any number of commands can read them."""

import shutil
import sys
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

from headrace.errors import Code, Diagnostics, RunError
from headrace.run.storage import connect_catalogs
from headrace.spec.ends import FRAME, STANDARD_INPUT, STDIN_TABLE
from headrace.spec.keys import entries_at
from headrace.spec.model import Catalog, Pipeline


def with_input(pipeline: Pipeline, source: object) -> Pipeline:
    """Give a copy the rows of its frame `source`, or those of standard input. Any other copy stays as it is."""
    catalog = pipeline.catalogs["from"]
    if catalog.type == FRAME:
        from headrace.connectors.records.frames import kept_rows

        return _with_catalog(pipeline, replace(catalog, options={**catalog.options, "rows": kept_rows(source)}))
    return _with_standard_input(pipeline, catalog) if catalog.type == STANDARD_INPUT else pipeline


def _with_standard_input(pipeline: Pipeline, declared: Catalog) -> Pipeline:
    """Make standard input a temporary file, as it may have to be read again. It lasts as long as its catalog does."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="headrace-"))
        options = entries_at(declared.place, format="csv")
        for key, value in declared.options.items():
            options.put(key, value, declared.place)
        options["path"] = str(folder)
        catalog = replace(declared, type="filesystem", options=options)
        weakref.finalize(catalog, shutil.rmtree, folder, ignore_errors=True)
        pipeline = _with_catalog(pipeline, catalog)
        # A mistake in an option is reported before the input is used up.
        connect_catalogs(pipeline, pipeline.engines[0], problems := Diagnostics())
        problems.raise_errors()
        with (folder / STDIN_TABLE).open("wb") as file:
            if sys.stdin is not None:
                shutil.copyfileobj(sys.stdin.buffer, file, 1 << 20)
            is_empty = not file.tell()
    except OSError as error:
        hint = "Check the input, and the room in the folder that TMPDIR names."
        raise RunError(Code.READ_FAILED, f"Standard input cannot be read in: {error.strerror}.", hint) from error
    if is_empty:
        hint = "Check the command that feeds it. CSV needs at least its column names."
        raise RunError(Code.BAD_FILE, "Standard input is empty.", hint)
    return pipeline


def _with_catalog(pipeline: Pipeline, catalog: Catalog) -> Pipeline:
    return replace(pipeline, catalogs={**pipeline.catalogs, catalog.name: catalog})
