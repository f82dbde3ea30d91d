"""Reads the changed keys from PostgreSQL's log, by logical decoding with `pgoutput` on an ordinary connection."""
