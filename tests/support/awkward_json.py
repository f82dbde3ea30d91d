"""Random JSON text: usual rows in many layouts, with a few awkward values, keys or faults."""

from random import Random

USUAL = {
    "integer": lambda random: str(random.randint(-99, 999)),
    "fraction": lambda random: repr(random.uniform(-99, 99)),
    "date": lambda random: f'"2024-{random.randint(1, 12):02}-{random.randint(1, 28):02}"',
    "day or month": lambda random: f'"{random.randint(1, 12):02}/{random.randint(1, 12):02}/2024"',
    "truth": lambda random: random.choice(["true", "false", "null"]),
    "words": lambda random: random.choice(['"a,"', '":b"', r'"\"c\":{["', r'"d\\"', r'"\\\"}\n{"', '"é😀"', '""']),
    "object": lambda random: random.choice(['{"x":1,"y":"}"}', '{ "y" : null }', "{}", '{"z":{"x":[1, 2]}}']),
    "list": lambda random: random.choice(["[]", "[ ]", "[1]", "[ 1 ,null,\t3 ]", "null"]),
    "objects": lambda random: random.choice(['[{"x":"],"},{}]', '[{"y":[[], [2]]}]', "[null]"]),
    "nothing": lambda _: "null",
}
AWKWARD = [
    *("-0", "-0.0", "1.50", "1E+2", "1e400", "1e-400", "9" * 19, "9" * 40, "0." + "1234567890" * 2, str(2**53 + 1)),
    *("NaN", "-Infinity", '"NaN"', '"1"', '"null"', '"n/a"', "true", "[NaN]", "[[]]", '["a", 1]', '" "', r'"\u0000"'),
    *('"2023-02-29"', '"0000-01-01"', '"25/01/2024"', '"01/25/2024"', '"2024-01-31T10:00:00Z"', r'"2024\/01\/31"'),
    *('{"x":1,"x":"2"}', '{"x":1,"X":2}', '{"":1}', r'{"\u0078":2.5}', '{"new":{}}', r'"\ud83d\ude00"'),
]
KEYS = ['"a"', '"A"', r'"\u0061"', '""', '"new"', '"{,: "', r'"\"\\"']
BROKEN = [r'"\ud83d"', '"\t"', '"\0"', r'"\x"', '"open', "01", "1.", "+1", "nan", "[1,]", '{"x":1,}', "1 2", "", "1}7"]
_LAYOUTS = [("", "\n", "\n"), ("", "\r\n\r\n", ""), (" ", "", " "), ("[", ",", "]"), ("\n[\n", " ,\n", "\n]\n")]


def awkward_rows(random: Random, kinds: list[str], *, may_break: bool = True) -> list[str]:
    """Rows with an `id`, and an `a` and a `b` of these kinds of `USUAL`. What is awkward comes late."""
    rows = [
        [('"id"', str(number)), *zip(('"a"', '"b"'), (USUAL[kind](random) for kind in kinds), strict=True)]
        for number in range(random.randint(2, 200))
    ]
    late = rows[len(rows) // 2 :]
    for _ in range(random.choice([0, 1, 1, 3])):
        random.choice(late).append((random.choice([*KEYS, *['"a"', '"b"'] * 4]), random.choice(AWKWARD)))
    if may_break and random.random() < 0.2:
        random.choice(late).append(('"b"', random.choice(BROKEN)))
    if random.random() < 0.3:
        rows = [random.sample(row, random.randint(0, len(row))) for row in rows]
    pad, colon, comma = random.choice([("", ":", ","), ("", ": ", ", "), ("\r\n  ", "\t: ", " ,\n  ")])
    return ["{" + pad + comma.join(map(colon.join, row)) + pad + "}" for row in rows]


def awkward_json(random: Random, kinds: list[str]) -> str:
    opening, gap, closing = random.choice(_LAYOUTS)
    return opening + gap.join(awkward_rows(random, kinds)) + closing
