"""Reading a source in increments, and remembering with each sink how far it has come."""
