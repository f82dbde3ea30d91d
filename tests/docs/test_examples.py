"""Runs the examples in README.md, under docs/, and in the README of each example, which starts from its files.

Each page gets one empty folder, in which its fenced blocks take effect from top to bottom:

    ```yaml title="sources/orders.yaml"    A block with a title, in any language, is written to that file.
    ```console                             Each line that starts with `$ ` is a command. The lines below it must be in
                                           its output (standard output and error together), in that order. Other lines
                                           may come between them, runs of spaces do not count, and `...` stands for any
                                           text. It must exit with 0, or as a closing `# exit 2` says.
    ```python                              is executed, so it can `assert`. The blocks of a page share their variables.

A command is `headrace ...`, `cd FOLDER`, or anything else that `sh` can run. A backslash continues its line. Blocks in
other languages (`sh`, `text`, or `yaml` with no title) are only shown, and so is one marked `python no-run`. Under
docs/, a `headrace` command that needs no shell runs in this process, which takes a fifth of the time.

A page that names `$SHOP_URL` or `${SHOP_URL}` finds the URL of an empty PostgreSQL database in that variable. The
server of `LOGGED_URL` allows logical decoding.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from tests.support.commands import in_process
from tests.support.projects import HEADRACE

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(?P<language>\w+)(?P<marks>[^\n]*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *ROOT.glob("examples/*/README.md"))
    if re.search(r"^```(console|python)$", page.read_text("utf-8"), re.MULTILINE)
]


def _case(page: Path):
    marks = [pytest.mark.postgres] if re.search(r"\$\{?(SHOP|LOGGED)_URL", page.read_text("utf-8")) else []
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("page", [_case(page) for page in PAGES])
def test_the_examples_of_a_page(page, tmp_path, monkeypatch, request):
    text = page.read_text("utf-8")
    if page.is_relative_to(ROOT / "examples"):
        shutil.copytree(page.parent, tmp_path, ignore=shutil.ignore_patterns("out"), dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(HEADRACE).parent), prepend=os.pathsep)
    if "LOGGED_URL" in text:
        monkeypatch.setenv("LOGGED_URL", request.getfixturevalue("log_database").url)
    elif request.node.get_closest_marker("postgres"):
        monkeypatch.setenv("SHOP_URL", request.getfixturevalue("pg").url)
    variables = {}
    for block in BLOCK.finditer(text):
        if title := re.search(r'title="(.+?)"', block["marks"]):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(block["body"], encoding="utf-8")
        elif (block["language"], block["marks"]) == ("python", ""):
            lines_above = "\n" * text.count("\n", 0, block.start("body"))
            exec(compile(lines_above + block["body"], page, "exec"), variables)
        elif (block["language"], block["marks"]) == ("console", ""):
            for step in re.split(r"^\$ ", block["body"].replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                run_command(*step.splitlines(), in_shell=not page.is_relative_to(ROOT / "docs"))


def run_command(command: str, *shown: str, in_shell: bool) -> None:
    if command.startswith("cd "):
        os.chdir(shlex.split(command)[1])
        return
    code, output = _outcome(command, in_shell)
    status = re.search(r"# exit (\d+)$", command)
    assert code == (int(status[1]) if status else 0), f"$ {command}\n{output}"
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        found = pattern in ("", ".*") or any(re.fullmatch(pattern, candidate) for candidate in printed)
        assert found, f"$ {command}\ndid not print: {line}\nbut:\n{output}"


def _outcome(command: str, in_shell: bool) -> tuple[int, str]:
    """The exit status, and standard output and error together."""
    filled = re.sub(r'"\$(\w+_URL)"', lambda found: shlex.quote(os.environ[found[1]]), command)
    unquoted = re.sub(r"""'[^']*'|"[^"$`]*\"""", "", filled)
    if in_shell or not command.startswith("headrace ") or re.search(r"[|<>;&$`*~]| -( |$)", unquoted):
        done = subprocess.run(command, shell=True, stdout=PIPE, stderr=STDOUT, text=True, timeout=120)
        return done.returncode, done.stdout
    return in_process(*shlex.split(filled, comments=True)[1:], together=True)[:2]
