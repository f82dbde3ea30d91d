"""All that knows sqlglot: parsing, quoting and resolving names."""
