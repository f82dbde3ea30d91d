"""A project's modules follow their files, and stay out of the host's way."""

import os
import py_compile
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.connectors.records.functions import Function

FEED = """\
import os, sys
sys.path.append(os.path.join(os.path.dirname(__file__), 'lib'))
from helpers import state
def fetch():
    import extra
    state.CALLS.append(1)
    return [{'feed': 'old', 'helper': state.WORD, 'extra': extra.WORD}]
"""
JOINT = """\
# rivet:upstream: items
from helpers import state
def transform(rows):
    return [rows.to_arrow().to_pylist()[0] | {'joint': 'old', 'calls': len(state.CALLS)}]
"""
FILES = {"feed": "feed.py", "helper": "helpers/state.py", "extra": "lib/extra.py", "joint": "joints/marked.py"}
OLD = dict.fromkeys(FILES, "old") | {"calls": 1}


@pytest.fixture
def coded(project):
    for name, code in zip(FILES.values(), (FEED, "WORD = 'old'\nCALLS = []", "WORD = 'old'", JOINT), strict=True):
        project.write(name, code)
    project.catalog(code={"type": "function"})
    project.write("sources/items.yaml", "{catalog: code, function: 'feed:fetch'}")
    return project


def row_of(project):
    return project.load().read("marked").read_all().to_pylist()[0]


@pytest.mark.parametrize("edited", FILES)
def test_an_edit_of_the_same_size_and_time_runs_after_the_next_load(coded, edited):
    file = coded.root / FILES[edited]
    py_compile.compile(file)
    assert row_of(coded) == OLD
    before = file.stat()
    file.write_text(file.read_text().replace("'old'", "'new'"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert row_of(coded) == OLD | {edited: "new"}


def test_an_edit_during_a_run_does_not_split_its_state(coded):
    coded.write("lib/extra.py", "WORD = 'old'\nopen(__file__, 'w').close()")
    assert row_of(coded) == OLD


def test_threads_leave_the_host_as_it_was(coded):
    def call(_):
        function = Function("feed:fetch", coded.root)
        target = function.load()
        with function.running():
            return target()

    before = sys.stdout, list(sys.path), list(sys.meta_path)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(call, range(40)))) == 40
    assert (sys.stdout, sys.path, sys.meta_path) == before
    assert not {"feed", "helpers", "helpers.state", "extra"} & sys.modules.keys()


def test_the_host_prints_to_standard_output_while_a_function_runs(coded, capsys):
    started, printed = threading.Event(), threading.Event()

    def call():
        with Function("feed:fetch", coded.root).running():
            print("function")
            started.set()
            printed.wait(30)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(call)
        started.wait(30)
        print("host")
        printed.set()
    assert capsys.readouterr() == ("host\n", "function\n")
