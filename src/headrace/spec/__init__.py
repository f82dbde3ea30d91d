"""The Pipeline model, and one loader for each file format."""
