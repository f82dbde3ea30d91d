"""Translates one DuckDB query into Spark SQL with the same meaning, or refuses it by name."""

from headrace.sql.spark.kinds import carrier
from headrace.sql.spark.refusal import Refused
from headrace.sql.spark.settings import SETTINGS
from headrace.sql.spark.translation import translate

__all__ = ["SETTINGS", "Refused", "carrier", "translate"]
