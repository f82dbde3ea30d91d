"""Reads SQL: DuckDB's own syntax tree into plan steps, and other databases' dialects as tokens."""
