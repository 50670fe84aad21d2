"""A whole site in one process: its file, its cameras, the page and Home Assistant."""
