"""Finds the keys that have changed in the row binlog of MySQL or MariaDB."""
