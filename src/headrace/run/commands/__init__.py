"""The commands. Each is a function from a session to a result."""
