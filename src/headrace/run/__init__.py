"""Runs a project: a scheduler starts jobs, and each job loads the sinks that share a source."""
