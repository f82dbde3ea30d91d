"""JSON from files and APIs. A value stays a cell, the text that it was written as, until its type is settled.

Arrow's and DuckDB's own readers make a double of a long number before its digits can be counted.
"""
