"""Offline tests: a pipeline over given rows, whose result is compared with the expected rows. No storage is used."""
