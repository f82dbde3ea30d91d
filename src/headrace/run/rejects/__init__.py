"""Sets rows aside: those that a source cannot read, and those that fail a check with `severity: quarantine`."""
