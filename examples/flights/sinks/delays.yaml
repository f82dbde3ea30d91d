catalog: out
table: delays.parquet
upstream: long_haul_delays
write_strategy: replace
