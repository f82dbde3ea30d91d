"""Runs a plan on Apache Spark. Rows are read, computed and staged on the executors; the driver commits."""
