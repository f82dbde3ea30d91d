description: Flights that left JFK in the summer and arrived
catalog: lake
table: flights
columns:
  - carrier
  - arr_delay
  - distance
  - minutes_made_up: dep_delay - arr_delay
filter: month BETWEEN 6 AND 8 AND origin = 'JFK' AND arr_delay IS NOT NULL
