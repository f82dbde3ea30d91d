"""JSON and JSON Lines. A value stays the text that the file has until its column's type is settled."""
