"""`compile --strict`, `--tag-all`, and the hints for Rivet's other commands and flags."""

import json

import pytest

from tests.support.commands import in_process


def test_strict_fails_on_a_warning_and_not_on_a_notice(tmp_path):
    files = {"name": "files", "format": "csv", "configure": {"base_path": "."}}
    ends = {"source": {"connection_name": "files", "table": "a.csv"}}
    ends["destination"] = {"connection_name": "files", "table": "b"}
    flow = {"name": "flow", "processing_mode": "microbatch", **ends}
    (tmp_path / "flows.json").write_text(json.dumps({"connections": [files], "dataflows": [flow]}))
    command = "compile", "-p", tmp_path / "flows.json"
    assert in_process(*command)[0] == 0
    status, _, errors = in_process(*command, "--strict")
    assert (status, "warning HR-209" in errors, "error HR-120" in errors) == (2, True, True)
    (tmp_path / "a.csv").write_text("id\n1\n")
    status, _, errors = in_process(*command, "--strict")
    assert (status, errors.split()[0]) == (0, "notice")


def test_tag_all_takes_what_has_every_tag(project):
    for name in ("a", "ab", "bc"):
        project.sink(name, sql="SELECT 1 AS id", tags=list(name))
    assert list(project.load().compile(tags=["a", "b"], tag_all=True).joints) == ["ab"]
    assert list(project.load().compile(tags="b").joints) == ["ab", "bc"]
    status, output, _ = in_process("run", "-p", project.root, "--tag", "a", "--tag", "b", "--tag-all")
    assert (status, output.count("wrote"), output.split()[1]) == (0, 1, "ab:")
    assert in_process("run", "-p", project.root, "--tag", "a", "--tag", "c", "--tag-all")[0] == 2
    assert in_process("run", "-p", project.root, "--tag-all")[0] == 2


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("doctor --check-connections", "headrace compile"),
        ("catalog list", "headrace discover"),
        ("explore", "headrace preview"),
        ("repl execute", "headrace preview"),
        ("engine list", "profiles.yaml"),
        ("watermark list", "headrace state show"),
        ("run --fail-fast", "do not depend on it finish"),
        ("compile --format mermaid", "explain --html"),
        ("compile --output x", "--json"),
        ("init --style sql", "headrace convert"),
        ("init --bare", "profiles.yaml"),
        ("run -p production", "--profile production"),
    ],
)
def test_rivets_words_get_headraces_way(command, hint):
    status, _, errors = in_process(*command.split())
    assert status == 2
    assert hint in errors
