"""Marks and checkpoints as values, and their stored form."""
