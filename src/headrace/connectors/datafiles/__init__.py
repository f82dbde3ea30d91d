"""Reading data files, for every connector whose tables are made of them."""
