"""Region-of-interest video encoding."""
