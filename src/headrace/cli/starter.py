"""The project that `headrace init` writes."""

import json
import shlex
from pathlib import Path

from headrace.errors import Code, ProjectError
from headrace.run.results import Written

_FILES = {
    "profiles.yaml": """\
PROFILE:
  catalogs:
    lake: {type: filesystem, path: ./data}
    out: {type: filesystem, path: ./out, format: parquet}
    # warehouse: {type: postgres, host: 127.0.0.1, database: shop, user: etl, password: "${PGPASSWORD}"}
""",
    "data/orders.csv": """\
order_id,region,status,price,quantity,created_at
1,north,active,19.5,2,2025-01-05
2,south,cancelled,5.25,1,2025-01-06
3,north,active,120.0,1,2025-02-11
4,south,active,7.75,4,2025-02-12
5,west,active,42.0,3,2024-12-30
""",
    "sources/orders.yaml": """\
catalog: lake
table: orders.csv
columns:
  - order_id
  - region
  - total: price * quantity
filter: status = 'active' AND created_at >= '2025-01-01'
""",
    "joints/revenue.sql": """\
SELECT region, count(*) AS orders, sum(total) AS revenue
FROM orders
GROUP BY region
ORDER BY region
""",
    "sinks/revenue_by_region.yaml": """\
catalog: out
table: revenue_by_region
upstream: revenue
write_strategy: replace
""",
    "tests/revenue.test.yaml": """\
name: sums_each_region
target: revenue
inputs:
  orders:
    rows:
      - {order_id: 1, region: north, total: 39.0}
      - {order_id: 2, region: south, total: 31.0}
      - {order_id: 3, region: north, total: 120.0}
expected:
  rows:
    - {region: north, orders: 2, revenue: 159.0}
    - {region: south, orders: 1, revenue: 31.0}
""",
}


def write_starter(folder: Path, profile: str) -> Written:
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise ProjectError(Code.USAGE, f"{folder / taken[0]} exists already.", "Give 'init' a new or empty folder.")
    try:
        for name, text in _FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            key = profile if profile.isidentifier() else json.dumps(profile)
            (folder / name).write_text(text.replace("PROFILE", key), encoding="utf-8")
    except OSError as error:
        message = f"Cannot write to {folder}: {error.strerror}."
        raise ProjectError(Code.USAGE, message, "Choose another folder.") from error
    where = "" if folder == Path() else f" -p {shlex.quote(str(folder))}"
    steps = "".join(f"  headrace {command}{where}\n" for command in ("explain", "run", "preview revenue", "test"))
    return Written(text=f"Wrote a project with {len(_FILES)} files. Try:\n{steps}", files=tuple(_FILES))
