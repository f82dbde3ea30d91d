"""Columns whose names look like those of Headrace's own bookkeeping."""

import pytest

from tests.incremental.shop import refused

NAMES = ["__row", "__marks", "__entry", "__status", "__print", "__key0", "__0", "key", "copy", "hash", "mark", "source"]


@pytest.mark.parametrize("mode", ["append", "merge", "delete_insert"])
@pytest.mark.parametrize("sink", ["duckdb", "sqlite", "delta"])
def test_they_load_run_after_run(project, sink, mode):
    def rows(*numbers):
        return "\n".join([",".join(NAMES), *(",".join([str(number)] * len(NAMES)) for number in numbers)])

    keys = {"append": {}, "merge": {"key_columns": NAMES[2:]}, "delete_insert": {"partition_by": NAMES[2:4]}}[mode]
    project.catalog(target={"type": sink, "path": "target"})
    project.source("t", "out", "t.csv", watermark_columns=NAMES[:2], filter='abs("__0") >= "__row"')
    project.sink("stored", "t", "target", write_strategy={"mode": mode, **keys})
    for numbers in ((1, 2), (1, 2, 3), (1, 2, 3)):
        project.write("out/t.csv", rows(*numbers))
        project.load().run()
    project.source("back", "target", "stored")
    assert project.load().read("back").read_all().sort_by("__row").to_pydict() == {name: [1, 2, 3] for name in NAMES}


def test_the_reserved_prefix_is_refused_by_name(project):
    project.write("out/t.csv", "id,__hr_row\n1,1\n")
    project.source("t", "out", "t.csv", watermark_columns="id")
    project.sink("stored", "t")
    assert "'__hr_row'" in refused(project.load().run, "HR-205")
