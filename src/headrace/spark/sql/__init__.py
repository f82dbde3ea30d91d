"""Translates one DuckDB query into Spark SQL with the same meaning, or refuses it by name."""

from headrace.spark.sql.queries import SETTINGS, translate
from headrace.spark.sql.values import Refused, carrier

__all__ = ["SETTINGS", "Refused", "carrier", "translate"]
