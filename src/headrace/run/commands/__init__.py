"""One file for each command. Each is a function from a session to a result."""
