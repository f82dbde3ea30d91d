"""A plan or a run as text or JSON."""
