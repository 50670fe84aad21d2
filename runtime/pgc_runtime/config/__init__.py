"""What is to run: one schema for the flags, the site file and the page."""
