import re
from pathlib import Path

from headrace.errors import Code


def test_the_manual_explains_every_code_and_no_other():
    page = (Path(__file__).parents[2] / "docs/errors.md").read_text("utf-8")
    assert sorted(re.findall(r"(?m)^\| ((?:HR|RVT)-\d+) \| [^|]+ \| [^|]+ \|$", page)) == sorted(Code)
