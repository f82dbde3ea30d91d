"""Schemas and pushdown. No I/O: base schemas and a Binder are handed in."""
