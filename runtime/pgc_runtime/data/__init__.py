"""Label files and tables, as people save them."""
