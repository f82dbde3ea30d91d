"""Damages valid projects at random. Whatever the damage, Headrace must answer with diagnostics."""

import shutil
from pathlib import Path
from random import Random

import headrace

EXAMPLES = Path(__file__).with_name("seeds")
_PIECES = [
    *"\"'`()[]{}:,;-*&!|>%@#\t\n \\.=",
    *(
        "null",
        "true",
        "-1",
        "1e999",
        "9" * 30,
        "[]",
        "{}",
        "${X}",
        "\0",
        "\ufeff",
        "é",
        "😀",
        "*a",
        "&a ",
        "<<: ",
        "--",
        "/*",
    ),
    *(
        " SELECT ",
        " FROM ",
        " AS ",
        " OVER ",
        " JOIN ",
        " UNION ",
        " LIMIT ",
        " ORDER BY ",
        " GROUP BY ",
        " NOT ",
        " IN ",
    ),
    *("__self", "-- rivet:", "columns: ", "filter: ", "type: ", "sql: ", "name: ", "upstream: ", "- "),
]


def check_damaged(seed: int, folder: Path) -> bool:
    """Returns whether the project was still valid. Any exception but a diagnosed one escapes."""
    random = Random(seed)
    root = folder / "damaged"
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(random.choice(sorted(EXAMPLES.iterdir())), root)
    path = random.choice([path for path in sorted(root.rglob("*")) if path.suffix in (".yaml", ".sql", ".json")])
    text = path.read_text(encoding="utf-8")
    for _ in range(random.choice([1, 1, 2, 4])):
        text = _damaged(text, random)
    path.write_text(text, encoding="utf-8")
    try:
        project = headrace.load(next(root.glob("dataflows.*"), root))
        return project.compile().ok and project.explain().ok
    except headrace.HeadraceError:
        return False
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r} for {path.name}:\n{text}") from error


def _damaged(text: str, random: Random) -> str:
    lines, words = text.split("\n"), text.split(" ")
    start = random.randrange(len(text) + 1)
    line, word = random.randrange(len(lines)), random.randrange(len(words))
    key = lines[line].partition(":")[0]
    return random.choice(
        [
            text[:start] + random.choice(_PIECES) + text[start:],
            text[:start] + text[start + random.randint(1, 12) :],
            text[:start],
            " ".join([*words[:word], random.choice(words + _PIECES), *words[word + 1 :]]),
            "\n".join([*lines[:line], random.choice([*lines, ""]), *lines[line + 1 :]]),
            "\n".join([*lines[:line], f"{key}: {random.choice(_PIECES)}", *lines[line + 1 :]]),
        ]
    )
