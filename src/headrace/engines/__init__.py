"""Engines run the SQL of a plan over scans."""
