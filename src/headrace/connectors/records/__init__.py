"""Rows as Python dicts, decoded from JSON or made by a function, turned into Arrow without loss.

It takes two passes: a `Survey` sees every row and gives the schema, and `to_batch` then builds rows in that schema.
"""

from headrace.connectors.records.arrays import to_batch
from headrace.connectors.records.infer_schema import Survey
from headrace.connectors.records.values import Rows, decode_json

__all__ = ["Rows", "Survey", "decode_json", "to_batch"]
