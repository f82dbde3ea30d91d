"""Only a HeadraceError leaves the Python API."""

import inspect

import pytest

import headrace
from headrace.connectors.filesystem.source import FileSource
from tests.incremental.shop import refused

WRONG = [None, -1, 10**30, 1.5, True, "", "\0", "\ud800", "\udc80", "x" * 5000, b"t", ["t"], [1], {"a": None}, object()]


@pytest.fixture
def shop(project, monkeypatch):
    project.catalog(lake={"type": "filesystem", "path": "data"}, db={"type": "sqlite", "path": "db.sqlite"})
    project.write("data/t.csv", "id\n1\n2\n")
    project.source("t", "lake", "t.csv", watermark_columns="id")
    project.sink("copy", "t", "db", write_strategy={"mode": "merge", "key_columns": "id"})
    monkeypatch.chdir(project.root)
    return project.load()


RIGHT = {
    "load": {},
    "copy": {"source": "data/t.csv", "target": "copied.csv"},
    "replay": {"start": 1, "end": 2},
    "set_state": {"name": "copy", "watermark": 1},
    "preview": {"name": "t"},
    "read": {"name": "t"},
    "convert": {"name": "t", "to": "sql"},
    "page": {},
}


@pytest.mark.parametrize("name", ["load", "copy", *(name for name in vars(headrace.Project) if name[0] != "_")])
def test_a_wrong_argument_gets_a_diagnostic_with_a_hint(shop, name):
    function, right = getattr(shop, name, None) or getattr(headrace, name), RIGHT.get(name, {})
    calls = [((), right | {"unknown": 1})]
    for key in inspect.signature(function).parameters:
        calls += [((value,), right) if key == "names" else ((), right | {key: value}) for value in WRONG]
    failures = []
    for arguments, keywords in calls:
        try:
            result = function(*arguments, **keywords)
            if isinstance(result, headrace.Project):
                result.run()
        except headrace.HeadraceError as error:
            failures += [(found, repr((arguments, keywords))[:200]) for found in error.diagnostics]
    assert failures[0][0].code == "HR-100"
    assert [(found.message[:99], call) for found, call in failures if found.code == "HR-901" or not found.hint] == []


@pytest.mark.parametrize("keywords", [{"full_refresh": "no"}, {"pushdown": "off"}, {"progress": 1}])
def test_a_flag_of_another_type_is_not_guessed_at(shop, keywords):
    refused(lambda: shop.run(**keywords), "HR-100")


@pytest.mark.parametrize(
    "call",
    [lambda shop: shop.run(), lambda shop: shop.preview("t"), lambda shop: shop.read("t").read_all()],
    ids=["run", "preview", "stream"],
)
def test_an_unforeseen_exception_is_the_cause_of_an_internal_error(shop, monkeypatch, call):
    monkeypatch.setattr(FileSource, "open", lambda *_, **__: 1 / 0)
    with pytest.raises(headrace.RunError, match="HR-901") as caught:
        call(shop)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_none_is_a_flag_that_is_off_and_a_generator_is_a_list(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,2\n")
    headrace.copy(tmp_path / "in.csv", tmp_path / "out.csv", columns=(name for name in "b")).run(full_refresh=None)
    assert (tmp_path / "out.csv").read_text().replace('"', "").split() == ["b", "2"]
