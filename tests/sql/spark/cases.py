"""Awkward values, and SQL over them that has one right answer."""

COLUMNS = {
    "k INTEGER": [0, 1, 2, 7, 7, -1, -15, 25],
    "j BIGINT": [7, 1, 3, -2, 2],
    "y TINYINT": [0, 5, -7],
    "big BIGINT": [0, 2**53 + 1, -(2**63), 2**63 - 1, 2**63 - 1, 7],
    "u UBIGINT": [1, 2**64 - 1, 7],
    "h HUGEINT": [10**30 + 1, -7, 0],
    "x DOUBLE": [0.0, -0.0, 0.1, 2.5, -0.5, "nan", "inf", "-inf", -1e308, 1.0, -1.0, 0.49999999999999994],
    "v DOUBLE": [2.5, 3.5, -2.5, 0.285, 1.005, -0.0, 0.0, 1e9 + 0.5, -0.3],
    "r FLOAT": [0.1, 2.5, "nan", -7.0, 0.0, -0.0],
    "n DECIMAL(12,2)": [0, 0.1, 2.5, -1.5, 2.75, 7, 999999.99, -0.05],
    "w DECIMAL(38,10)": ["12345678901234.0123456789", "-0.0000000001", "2.5", "-98765432.9876543211"],
    "s VARCHAR": [
        "a",
        "A",
        "a ",
        "",
        "é",
        "a_%",
        "a\\b",
        "x\ny",
        "ßİΣ ŉΑΣ",
        "😀\uffff",
        "\uffff",
        "\u00a0a,b ",
        "banana",
    ],
    "code VARCHAR": ["7", "07", " 1", "-2", "2.5", "+3"],
    "day VARCHAR": ["2025-01-01", "1969-12-31"],
    "d DATE": ["2024-02-29", "2025-01-31", "2024-12-30", "1500-03-01", "1969-12-31", "infinity", "-infinity"],
    "ts TIMESTAMP": [
        "2024-12-31 23:59:59.999999",
        "2025-01-31",
        "1969-12-31 23:59:59.5",
        "2025-03-30 02:30:00",
        "infinity",
    ],
    "tz TIMESTAMPTZ": ["2025-01-31 02:00:00+02", "1969-12-31 23:59:59.5", "2025-03-31 12:00:00", "-infinity"],
    "f BOOLEAN": [True, False],
    "b BLOB": ["a", "\\xFF", ""],
    "ns TIMESTAMP_NS": ["2025-01-01 00:00:00.000000001", "2025-01-01", "2025-01-01 00:00:00.1", "1969-01-01"],
    "t TIME": ["10:00:00", "10:00:00.5", "09:59:59.999"],
    "g UUID": ["ffffffff-0000-0000-0000-000000000000", "00000000-0000-0000-0000-00000000000A"],
    "l INTEGER[]": ["[1, 2]", "[]"],
    "span INTERVAL": ["1 month", "30 days"],
}


def awkward(rows: int) -> str:
    """Each column takes its values and NULL in turn, then in a fixed shuffle."""
    items = []
    for declaration, values in COLUMNS.items():
        name, kind = declaration.split()
        listed = ", ".join(f"'{value}'" for value in values)
        place = f"IF(id < 16, id, hash(id, '{name}')::HUGEINT) % {len(values) + 1} + 1"
        items.append(f"CAST([{listed}][({place})::INTEGER] AS {kind}) AS {name}")
    return f"SELECT id, {', '.join(items)} FROM range({rows}) AS numbers(id)"


def _split(text: str) -> list[str]:
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


EXPRESSIONS = {
    "arithmetic": _split("""
        k + j; k - 1; y * 2; -k; -x; k / y; x / v; n / k; r / k; k // j; u // 2; x // j; k % j; x % v; n % 2
        n * n; w * n; n + w; n * 100; h * n; u + k; r * n; r + x; k + NULL; 1 / 3 + k; .5 * k; -2 ^ 2 + k; x * x
        abs(n); abs(x); sign(x); sign(n); floor(x); ceil(x); ceil(v); floor(n); ceil(n); floor(k); floor(r)
        round(x); round(v, 2); round(r, 1); round(n); round(n, 1); round(n, -1); round(k, -1); sqrt(x)
        isnan(x); isinf(x); isfinite(x); greatest(k, n); least(x, v); greatest(s, code)
    """),
    "casts": _split("""
        n::INTEGER; v::BIGINT; n::DECIMAL(9,1); v::DECIMAL(18,2); w::DOUBLE; w::FLOAT; n::FLOAT; big::DOUBLE; big::FLOAT
        u::DOUBLE; v::FLOAT; abs(k)::UTINYINT; k::BOOLEAN; x::BOOLEAN; f::INTEGER; k::VARCHAR; w::VARCHAR; f::VARCHAR
        (n % 1)::DECIMAL(2,2)::VARCHAR; d::VARCHAR; ts::VARCHAR; tz::VARCHAR; l::VARCHAR; code::INTEGER; code::DOUBLE
        code::DECIMAL(4,0); day::DATE; day::TIMESTAMP; day::TIMESTAMPTZ; d::TIMESTAMP; tz::DATE; ts::TIMESTAMPTZ
        TRY_CAST(k AS VARCHAR); CAST(2.75 AS INTEGER); '\\xFF'::BLOB; NULL; INTERVAL 1 DAY
        'it''s \\n ${x} `'; -0e0; (-9223372036854775807 - 1); 1e-320
    """),
    "comparisons": _split("""
        x = v; x < v; x >= 'nan'; r = 0.1; r = n; big = 9007199254740992e0; k = code; k = '1.5'; n = '2.499'; u > big
        n < w; h = n; s < 'a '; s > '\uffff'; d < ts; tz = ts; d = '2025-01-31 10:00'; ts < 'infinity'; f = k; b < 'b'
        ns > '2025-01-01'; t < '10:00:00.1'; g > '80000000-0000-0000-0000-000000000000'; k IN (1, NULL)
        k NOT IN (1, 2.5)
        x IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 'nan'); k BETWEEN '1.5' AND 7.0; n NOT BETWEEN k AND x
        x IS DISTINCT FROM v
        k IS NOT DISTINCT FROM NULL; l IS NULL; span IS NOT NULL; f IS TRUE; f IS NOT FALSE; NOT f; f AND k; f OR k > 1
        coalesce(k, n, 0); ifnull(s, 'z'); nullif(k, 7.0); if(f, k, x); CASE k WHEN 7 THEN 'a' WHEN NULL THEN 'b' END
        CASE WHEN y <> 0 THEN k // y WHEN f THEN n ELSE 0 END; CASE WHEN f THEN l END
    """),
    "texts": _split(r"""
        upper(s); lower(s); length(s); strlen(s); s || k; concat(s, k, NULL); concat_ws(code, s, day); s LIKE 'a\_'
        s LIKE '_'; s NOT LIKE '%y'; s LIKE 'x_y'; 'a\b' LIKE s; s ILIKE 'É%'; 'A' ILIKE s; s LIKE 'a!_!%' ESCAPE '!'
        s NOT LIKE 'a\\_' ESCAPE '\'; substring(s FROM 2 FOR 2); substr(s, 2); substring(s, k); substring(s, k, j)
        left(s, k); right(s, j); trim(s); ltrim(s, 'ab'); rtrim(s); lpad(s, k, 'é-'); rpad(s, 3, '.')
        starts_with(s, 'a')
        ends_with(s, ''); contains(s, '_'); replace(s, 'a', '$1'); replace(s, '', 'x'); strpos(s, 'a'); instr('ba', s)
        position('Σ' IN s); split_part(s, 'a', 2); split_part(s, 'an', -1); md5(s); sha256(s)
    """),
    "moments": _split("""
        year(d); quarter(ts); month(tz); day(d); hour(ts); hour(d); minute(tz); second(ts); dayofweek(d); isodow(d)
        dayofyear(d); week(d); isoyear(d); epoch(ts); epoch(d); extract(year FROM tz); date_part('dow', ts)
        date_trunc('year', d); date_trunc('quarter', tz); date_trunc('month', ts); date_trunc('week', d)
        date_trunc('day', tz); date_trunc('hour', ts); date_trunc('minute', ts); date_trunc('second', ts); d + k; d - 1
        d - DATE '2025-01-01'; d + INTERVAL 1 MONTH; INTERVAL '1 year 2 days 3.5 seconds' + ts; tz - INTERVAL '1.5 days'
        tz - INTERVAL '1 month 1 day'; date_diff('day', d, ts); date_diff('month', ts, d); date_diff('year', d, ts)
        last_day(d); make_date(2024, 2, abs(k) + 1); strftime(ts, '%Y-%m-%d T%H:%M:%S.%f'); strftime(d, '%d/%m/%Y')
    """),
}

NEARLY_EQUAL = _split("exp(x); ln(x); log(x); pow(x, v); pow(v, x); k ^ 2; h::DOUBLE")
"""The last digit depends on the mathematics library."""

AGGREGATES = _split("""
    count(*); count(l); count(DISTINCT x); count(DISTINCT s) FILTER (WHERE k > 0); count(*) FILTER (WHERE k > 0)
    count_if(k > 5); sum(big); sum(DISTINCT k); sum(n); sum(w); sum(f); sum(x); sum(r); avg(big); avg(n); avg(w); avg(v)
    min(s); max(x); max(d); min(f); max(ns); max(b); bool_and(f); bool_or(f); median(k); median(v); stddev(k)
    var_pop(n)
    stddev_pop(v); variance(k); arg_max(s, id); min_by(k, id); first(s ORDER BY k, id)
    last(s ORDER BY k NULLS FIRST, id)
    first(k ORDER BY x DESC, id DESC); any_value(k ORDER BY id DESC)
""")

WINDOWS = _split("""
    row_number() OVER w; rank() OVER o; dense_rank() OVER o; percent_rank() OVER o; cume_dist() OVER o; ntile(3) OVER w
    rank() OVER (); lag(s) OVER w; lead(k, 2, 0) OVER w; lag(k, -1) OVER w; lag(k IGNORE NULLS) OVER w
    first_value(k) OVER w
    last_value(k IGNORE NULLS) OVER w; nth_value(s, 2) OVER w; sum(n) OVER o; count(*) FILTER (WHERE k > 0) OVER o
    avg(k) OVER (w ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING); max(s) OVER (w ROWS 1 PRECEDING); first(k) OVER w
    sum(k) OVER (w ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING); count(*) OVER (PARTITION BY x)
    arg_max(k, id) OVER w
    count(*) OVER (ORDER BY k DESC RANGE BETWEEN 2 PRECEDING AND CURRENT ROW)
    count(*) OVER (ORDER BY day::DATE RANGE INTERVAL 2 DAY PRECEDING)
""")
WINDOW_CLAUSE = "WINDOW w AS (PARTITION BY f ORDER BY j DESC, id), o AS (ORDER BY x DESC)"

QUERIES = """
    SELECT * EXCLUDE (w) REPLACE (k + 1 AS k) RENAME (s AS z) FROM a
    SELECT * FROM a QUALIFY row_number() OVER (PARTITION BY f ORDER BY ns DESC, id DESC) = 1
    SELECT k + 1 AS m, m * 2 AS k, k AS z, #2, COLUMNS('^t') FROM a WHERE m > 1
    SELECT *, p.k, q.* FROM (SELECT id, k FROM a) p FULL JOIN (SELECT s, j AS k FROM e) q USING (k)
    SELECT k, p.id FROM (SELECT id, k FROM a) p NATURAL RIGHT JOIN (SELECT j AS k FROM e) q
    SELECT p.id, a.id, e.id FROM range(2) p(id), a RIGHT JOIN e ON a.x = e.v
    SELECT a.id FROM a SEMI JOIN e ON a.k = e.code ANTI JOIN (VALUES (1), (2.5)) z(n) ON z.n = a.j
    SELECT a.id, m FROM a LEFT JOIN LATERAL (SELECT e.id + a.id AS m FROM e WHERE e.k = a.k) ON true
    SELECT (SELECT count(*) + 1 FROM e WHERE e.k = a.j), (SELECT s FROM e WHERE e.j = a.j ORDER BY id LIMIT 1) FROM a
    SELECT id, k IN (SELECT j FROM e), (k NOT IN (SELECT j FROM e WHERE e.f = a.f)) IS NULL FROM a
    FROM a WHERE k NOT IN (SELECT j FROM e WHERE j > 1) AND NOT EXISTS (FROM e WHERE e.id > a.id AND e.x = a.v)
    WITH a(m) AS (SELECT k FROM a), z AS (SELECT m + 1 AS m FROM a) FROM a EXCEPT ALL FROM z
    SELECT k FROM a UNION ALL SELECT n FROM e UNION ALL SELECT code FROM e
    SELECT k, s FROM a UNION BY NAME SELECT f, n AS k FROM e
    SELECT k FROM a EXCEPT SELECT j FROM e INTERSECT ALL SELECT k FROM e
    SELECT count(*) FROM (SELECT x FROM a UNION SELECT v FROM e), (SELECT DISTINCT x FROM a)
    SELECT k % 2 AS m, f, grouping(f, m), sum(k), k % 2 + 1 FROM a GROUP BY ROLLUP (m, f)
    SELECT k, j, count(*) FROM a WHERE id < 0 GROUP BY CUBE (k, j)
    SELECT k, f, count(*) FROM a GROUP BY GROUPING SETS (k, (k, f), k)
    SELECT 1, j, -sum(k) AS k, rank() OVER (ORDER BY count(*)) FROM a GROUP BY 2 HAVING k < 0
    SELECT string_agg(s, '|' ORDER BY k DESC, id), string_agg(DISTINCT code ORDER BY code) FROM a GROUP BY j
    SELECT id FROM a WHERE ts::DATE < TIMESTAMP '2025-01-01 10:00:00' AND year(tz::DATE) > 0
    SELECT k = 1 IS NULL, NOT k IS NULL = f, s || k + 1, k BETWEEN 1 AND 2 = f, k IS DISTINCT FROM 1 + j FROM a
    SELECT interval + 1, "current_date" FROM (SELECT k AS "interval", j AS "current_date" FROM a) WHERE current_date > 1
    SELECT k, count(*) FROM a GROUP BY -(-1)
    SELECT k + j, 'c', max(s) FROM a GROUP BY ALL
    SELECT j, (SELECT max(k) FROM e WHERE e.j = a.j) FROM a GROUP BY j HAVING count(*) > (SELECT count(*) / 9 FROM e)
    SELECT count(*) AS row_count FROM a HAVING (max(tz) >= now() - (to_months(1) + to_microseconds(5))) IS NOT NULL
"""
ORDERED = """
    SELECT id, -k AS k FROM a ORDER BY k DESC, k + 0, x NULLS FIRST, 1 LIMIT 20 OFFSET 3
    SELECT j AS k, id FROM a ORDER BY +k, -(-2) LIMIT 20
    SELECT DISTINCT ON (+k) id // 1000 AS k FROM a
    SELECT DISTINCT s, f FROM a ORDER BY ALL DESC
    SELECT DISTINCT ON (k) id, l FROM a ORDER BY x DESC, id
    (SELECT k FROM a ORDER BY id LIMIT 3) UNION ALL SELECT j FROM e ORDER BY k DESC LIMIT 9
"""
FAILURES = _split("big + 1; k // y; k % y; x::INTEGER; (u - 2); n::DECIMAL(3,2); s::INTEGER; x::FLOAT; k::UINTEGER")
