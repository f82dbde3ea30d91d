SELECT
    airline,
    count(*) AS flights,
    round(100 * avg(CAST(arr_delay > 15 AS INTEGER)), 1) AS percent_late,
    round(avg(minutes_made_up), 1) AS minutes_made_up
FROM summer_flights JOIN airlines USING (carrier)
WHERE distance > 2000
GROUP BY airline
ORDER BY percent_late
