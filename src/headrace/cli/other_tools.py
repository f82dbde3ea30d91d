"""Hints for the commands and flags of Rivet that Headrace has under another name, or does not need."""

_COMMANDS = {
    "doctor": "'headrace compile' checks the project, its connections and its schemas. --strict fails on a warning.",
    "catalog": (
        "'headrace discover CATALOG [PATTERN]' lists, describes and finds tables, and with --write makes source joints "
        "of them. Catalogs are written in profiles.yaml."
    ),
    "explore": "'headrace discover CATALOG' lists tables, and 'headrace preview NAME' shows the rows of a joint.",
    "repl": "Write the query as a SQL joint, and see its rows with 'headrace preview NAME'.",
    "engine": "Engines are written under 'engines' in profiles.yaml, and 'headrace run --engine NAME' picks one.",
    "watermark": "Use 'headrace state show', 'headrace state set' or 'headrace state reset'.",
    "list": "'headrace compile' lists the joints, and 'headrace state show' the marks.",
}
_ON_FAILURE = "A sink that fails is left as it was, and those that do not depend on it finish. Name sinks to run fewer."
_DRAWING = "Use --json, or 'headrace explain --html FILE' for a drawing."
_STARTER = "'init' writes one small project. 'headrace convert NAME --to sql|yaml' gives a source in the other form."
_FLAGS: dict[tuple[str | None, str], str] = {
    ("run", "--fail-fast"): _ON_FAILURE,
    ("run", "--no-fail-fast"): _ON_FAILURE,
    ("compile", "--format"): _DRAWING,
    ("compile", "-f"): _DRAWING,
    ("compile", "--output"): f"{_DRAWING} Redirect the output to keep it.",
    ("compile", "-o"): f"{_DRAWING} Redirect the output to keep it.",
    ("init", "--style"): _STARTER,
    ("init", "--bare"): "A project needs only profiles.yaml. 'headrace discover URL --write' starts one from tables.",
    (None, "--format"): "Use --json.",
    (None, "-f"): "Use --json.",
    (None, "-t"): "Use --tag.",
    (None, "--no-color"): "Set the environment variable NO_COLOR. Output that goes to no terminal has no colour.",
    **dict.fromkeys([(None, "--verbose"), (None, "-v")], "Every detail is shown. --debug adds a failure's traceback."),
    **dict.fromkeys([(None, "--quiet"), (None, "-q")], "Results go to standard output: redirect it."),
}


def command_hint(name: str) -> str | None:
    return _COMMANDS.get(name)


def flag_hint(command: str | None, flag: str) -> str | None:
    return _FLAGS.get((command, flag)) or _FLAGS.get((None, flag))
