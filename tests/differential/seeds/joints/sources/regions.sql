-- rivet:catalog: lake
-- rivet:table: orders.csv
-- rivet:tags: [a, b]
SELECT DISTINCT * EXCLUDE (price) REPLACE (upper(status) AS status), quantity * 2 AS twice
FROM __self WHERE region IN ('north', 'south') AND region LIKE 'n%' ORDER BY region DESC, 1 LIMIT 5
