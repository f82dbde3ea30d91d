"""The embedded engine, which defines what a pipeline means."""
