"""Sources of rows as Python dicts, decoded from JSON or made by a function, and their way into Arrow without loss."""
