-- rivet:upstream: [orders]
WITH big (id, area, total) AS (SELECT order_id, area, total FROM orders WHERE total BETWEEN 1 AND 9)
SELECT b.area, sum(total) AS total, rank() OVER (PARTITION BY b.area ORDER BY count(*)) AS place
FROM big AS b LEFT JOIN regions AS r ON r.region = b.area AND r.twice > 1, (VALUES (1), (2)) AS v (n)
WHERE id IN (SELECT order_id FROM regions) AND NOT EXISTS (SELECT 1 FROM orders AS o WHERE o.area = b.area)
GROUP BY b.area HAVING count(*) > 0
UNION ALL SELECT region, 0, 0 FROM regions JOIN orders USING (order_id) ORDER BY 1 LIMIT 10 OFFSET 1
