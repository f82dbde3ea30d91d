"""Reads a project's offline tests: which rows stand in for which joints, and which rows are expected."""
