"""Checkpoints and windows as values, and their stored form."""
