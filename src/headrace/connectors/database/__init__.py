"""Parts that the SQL databases share. A database supplies a `Dialect` to be read, and a `Target` to be written."""
