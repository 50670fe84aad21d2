"""The commands and what they print. No other layer writes to the terminal."""
