"""One module a tool. Each turns a task into the command that does it."""
