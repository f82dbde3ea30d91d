"""The command line, run in this process."""

import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import pytest

from headrace import secrets
from headrace.cli import main


def in_process(*arguments: object, together: bool = False) -> tuple[int, str, str]:
    """Returns status, output and errors, which `together` share one stream. It starts with no secret known."""
    with (
        pytest.MonkeyPatch.context() as patch,
        redirect_stdout(StringIO()) as output,
        redirect_stderr(output if together else StringIO()) as errors,
        pytest.raises(SystemExit) as ended,
    ):
        patch.setattr(sys, "argv", ["headrace", *map(str, arguments)])
        patch.setattr(secrets, "_known", set())
        patch.setattr(secrets, "_values", set())
        main()
    return ended.value.code, output.getvalue(), errors.getvalue()
