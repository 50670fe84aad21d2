"""What pgc-export writes: the manifest, its files, and the check of their parity."""
