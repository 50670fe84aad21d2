"""The page on which a site is watched and corrected, and its HTTP requests."""
