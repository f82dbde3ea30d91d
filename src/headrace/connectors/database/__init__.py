"""Parts that the SQL databases share. Each supplies a `SqlDialect` to be read, and a `SinkTable` to be written."""
