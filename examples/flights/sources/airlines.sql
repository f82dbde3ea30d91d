-- rivet:catalog: lake
-- rivet:table: airlines.csv
SELECT carrier, name AS airline FROM __self
