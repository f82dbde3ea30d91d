"""Faults of DuckDB's own optimizer that would change a row. Its answers are no oracle here."""


def test_a_limit_above_an_outer_join_that_matches_nothing(project):
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/t.csv", "k\n" + "".join(f"{number}\n" for number in range(10)))
    project.source("t", "lake")
    project.sink("few", sql="SELECT a.k FROM t AS a LEFT JOIN t AS b ON a.k = b.k AND b.k < 0 LIMIT 3")
    project.load().run()
    assert project.output("few").num_rows == 3
