"""Writes a table as one file, or as a folder of part files."""
