"""The page of `--html`, in a real browser."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from itertools import combinations

import pytest
from playwright.sync_api import sync_playwright

from tests.support.api import ApiServer
from tests.support.commands import in_process

BOXES = """nodes => nodes.map(node => [...node.querySelectorAll('.box, .kind, .name, .figure')]
    .map(part => part.getBoundingClientRect().toJSON()))"""
EDGES_THROUGH_BOXES = """() => {
    const boxes = [...document.querySelectorAll('.box')].map(box => box.getBoundingClientRect());
    return [...document.querySelectorAll('.edge')].filter(edge => Array.from({length: 20}, (_, n) =>
        edge.getPointAtLength(edge.getTotalLength() * n / 20).matrixTransform(edge.getScreenCTM())
    ).some(p => boxes.some(b => b.left + 1 < p.x && p.x < b.right - 1 && b.top < p.y && p.y < b.bottom))).length;
}"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.fail("These tests need Chromium on the PATH. On Debian: apt-get install chromium")
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def show(browser, project, monkeypatch):
    """Runs a command with --html, and opens its page, which must load nothing else."""
    monkeypatch.chdir(project.root)
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/orders.csv", "id,status,note\n1,open,a\n2,paid,b\n3,paid,c\n4,paid,d\n")
    path, page, loaded = project.root / "pages/page.html", browser.new_page(offline=True), []
    page.on("request", lambda request: loaded.append(request.url))

    def show(*arguments: str, status: int = 0):
        found, _, errors = in_process(*arguments, "--html", path)
        assert found == status, errors
        page.goto(path.as_uri())
        assert set(loaded) == {path.as_uri()}
        return page

    yield show
    page.close()


def card(page, name: str) -> str:
    return " ".join(page.locator(f".card:has(h3:text-is('{name}'))").inner_text().split())


def test_a_plan_shows_requests_verdicts_and_checks_in_light_and_dark(show, project):
    checks = {"assertions": ["not_null(id)"]}
    project.source("orders", "lake", filter="status = 'paid' AND md5(note) > '1'", quality=checks)
    project.sink("paid", sql="SELECT id FROM orders")
    page = show("explain")
    [scan] = project.load().explain().scans
    assert {found.pushdown for found in scan.filters} == {"exact", "residual"}
    for found in scan.filters:
        assert f"{found.pushdown} {found.sql} {found.origin} {found.reason}" in card(page, "orders")
    assert page.locator(".request").inner_text() == scan.request
    assert "not_null(id)" in card(page, "orders")
    assert page.locator(".name").all_text_contents() == ["orders", "paid"]
    assert "1 check" in page.locator(".node.source").text_content()
    page.locator(".node.sink").click()
    assert page.locator(":target h3").inner_text() == "paid"
    for scheme, is_bright in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        reds = (
            "[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.querySelector('.name')).fill]"
        )
        assert [int(colour[4:].split(",")[0]) > 128 for colour in page.evaluate(reds)] == [is_bright, not is_bright]


def test_a_run_shows_its_own_request_and_not_that_of_the_next(show, project, pg):
    pg.execute("CREATE TABLE t AS SELECT generate_series(101, 103) AS id")
    project.catalog(db={"type": "postgres", **pg.options})
    project.source("t", "db", watermark_columns=["id"])
    project.sink("kept", "t")
    assert "WHERE" not in card(show("run"), "t")
    pg.execute("INSERT INTO t VALUES (207)")
    page = show("run")
    assert "103" in page.locator(".request").inner_text() and "207" not in page.locator(".request").inner_text()
    assert "Wrote 1 row Mark id = 207" in card(page, "kept")
    page = show("replay", "--start", "102", "--end", "150", "--allow-duplicates")
    assert "150" in page.locator(".request").inner_text()


def test_a_page_costs_no_request_and_no_failure(show, project):
    with ApiServer() as api:
        api.routes["/people"] = lambda _: [{"id": 1}, {"id": 2}]
        page = show("copy", f"{api.url}/people", "out/all")
        assert len(api.requests) == 1
    assert f"GET {api.url}/people" in card(page, "people") and "1 request" in card(page, "people")
    status, output, errors = in_process("copy", "data/orders.csv", "out/orders", "--html", "data")
    assert status == 0 and "4 rows" in output and "The page was not written" in errors
    assert in_process("explain", "--html", "data")[0] == 1


def test_a_failed_run_shows_what_failed_and_what_finished(show, project):
    project.source("orders", "lake", filter="id > 3")
    project.source("again", "lake", "orders.csv", quality={"assertions": ["unique(status)"]})
    project.source("lost", "lake")
    for name in ("orders", "again", "lost"):
        project.sink(f"{name}_out", name)
    page = show("run", status=1)
    assert sorted(page.locator(".node.failed .name").all_text_contents()) == ["again", "lost"]
    assert "failed unique(status)" in card(page, "again") and "Wrote nothing" in card(page, "again_out")
    assert "1 of 4 rows" in card(page, "orders") and "Wrote 1 row" in card(page, "orders_out")
    project.joint("loop", "FROM loop")
    assert "HR-108" in show("run", status=2).locator("aside.error").inner_text()
    assert "HR-101" in show("run", "-p", "nowhere", status=2).locator("aside.error").inner_text()


def test_the_joints_of_a_dataflow_show_under_its_name_and_every_name_is_text(show, project):
    name, column = "</svg></title><img src=x>", "<script>"
    project.write("data/odd.csv", f"id,{column}\n1,</pre><script>\n")
    flow = {
        "name": name,
        "source": {"connection_name": "in", "table": "odd", "filter_expression": f"\"{column}\" > '</code><img>'"},
        "transform": {"additional_columns": [{"column": "<img>", "expression": "id + 1"}]},
        "destination": {"connection_name": "in", "table": "<img>"},
    }
    connections = [{"name": "in", "format": "csv", "configure": {"base_path": "data"}}]
    project.write("flows.json", json.dumps({"connections": connections, "dataflows": [flow]}))
    page = show("run", "-p", "flows.json")
    assert page.locator("script, img").count() == 0
    assert page.locator(".flow").all_text_contents() == [name]
    assert page.locator(".name").all_text_contents() == ["odd", "step 1", "<img>"]
    assert page.locator("h3").all_text_contents() == [name] * 3
    assert column in page.locator(".column").all_text_contents()


def test_a_hundred_joints_are_readable(show, project):
    chance, names = random.Random(1), [f"source_{n}" for n in range(12)]
    for name in names:
        project.source(name, "lake", "orders.csv")
    for n in range(76):
        project.joint(
            name := f"a_joint_with_a_rather_long_name_{n}",
            "SELECT id FROM {} JOIN {} USING (id)".format(*chance.sample(names[: 12 + n // 2], 2)),
        )
        names.append(name)
    for n, name in enumerate(names[-12:]):
        project.sink(f"sink_{n}", name)
    page = show("explain", "--no-pushdown")
    nodes = page.eval_on_selector_all(".node", BOXES)
    assert (len(nodes), page.locator(".edge").count()) == (100, 164)
    for box, *texts in nodes:
        assert all(box["left"] < text["left"] < text["right"] < box["right"] and text["height"] >= 10 for text in texts)
    for (one, *_), (other, *_) in combinations(nodes, 2):
        assert abs(one["x"] - other["x"]) > one["width"] or abs(one["y"] - other["y"]) > one["height"]
    assert page.evaluate(EDGES_THROUGH_BOXES) == 0


def rows_of(page) -> list[list[str]]:
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.replace(/\\s+/g, ' ').trim()))"
    return page.eval_on_selector_all("table.sinks tbody tr", cells)


def test_a_large_run_opens_with_its_sinks_and_failures_first(show, project):
    odd = "z<img src=x>"
    with closing(sqlite3.connect(project.root / "shop.db")) as database:
        for name in (*(f"bad_{n}" for n in range(5)), *(f"good_{n}" for n in range(14)), "twice", odd):
            database.executescript(
                f"""CREATE TABLE "{name}" (id INTEGER PRIMARY KEY, note TEXT);
                INSERT INTO "{name}" VALUES (1, '<script>{name}'), (2, '<script>{name if name == "twice" else ""}')"""
            )
        project.catalog(db={"type": "sqlite", "path": "shop.db"}, to={"type": "sqlite", "path": "to.db"})
        replication = {"from": "db", "to": "to", "quality": {"assertions": ["unique(note)"]}}
        each = {"bad_*": {"columns": ["id", "note", {"n": "CAST(note AS INT)"}]}}
        project.write("replications/shop.yaml", json.dumps(replication | {"each": each}))
        assert in_process("run", f"shop.{odd}", "shop.good_0")[0] == 0
        database.executescript(f"""UPDATE "{odd}" SET id = 3 WHERE id = 1; UPDATE "{odd}" SET note = '' WHERE id = 2""")
    page = show("run", status=1)
    rows, [run, _] = rows_of(page), project.load().runs().runs
    assert [row[1].split()[0] for row in rows] == ["failed"] * 6 + ["written"] * 14 + ["unchanged"]
    assert rows[0][0] == "shop.twice" and "HR-330" in rows[0][1] and "<script>twice" in rows[0][1]
    assert "Conversion Error" in rows[1][1] and rows[2][1] == "failed HR-307 as for shop.bad_0"
    assert rows[-2][:6] == [f"shop.{odd}", "written", "1", "1", "1", "2"]
    assert run.run_id in page.locator("body > header").inner_text()
    assert page.locator("script, img, .card:visible, figure:visible").count() == 0
    assert page.locator(".card .verdict.failed").count() == 1
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("tr.failed").first.bounding_box()["y"] < 300
    page.locator("td a").last.click()
    assert page.locator(":target h3").inner_text() == "shop.good_0" and page.locator(":target").is_visible()

    project.write("replications/shop.yaml", "broken: [")
    past = rows_of(show("runs", run.run_id[:8]))
    assert [(row[0], row[2:]) for row in past] == [(row[0], row[2:]) for row in rows]
    assert "HR-330" in past[0][1] and "script>" not in page.locator("body").text_content()
    assert show("runs").locator("tbody tr").first.inner_text().startswith(run.run_id)
