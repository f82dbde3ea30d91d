"""Infers types from values, for the formats that record none: text as in CSV, and nested values as in JSON."""
