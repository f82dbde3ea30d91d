catalog: out
table: ranked
upstream: [ranked]
write_strategy: {mode: replace}
