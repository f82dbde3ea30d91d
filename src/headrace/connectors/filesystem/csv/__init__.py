"""Delimited text: its layout is detected, and its types are those that hold every value."""
