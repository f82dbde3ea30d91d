"""Translates one DuckDB query into Spark SQL with the same meaning, or refuses it by name."""

from headrace.spark.sql.kinds import carrier
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.translation import SETTINGS, translate

__all__ = ["SETTINGS", "Refused", "carrier", "translate"]
