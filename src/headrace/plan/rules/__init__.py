"""The pushdown rules."""
