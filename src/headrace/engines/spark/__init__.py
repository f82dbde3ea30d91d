"""Apache Spark: finding or starting a session, and what its failures mean."""
