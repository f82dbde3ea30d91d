"""Tables that are a log of Parquet files: Delta and Iceberg.

A format tells which files a table has, and commits a change to that list. Rows are read, written and matched here.
"""
