"""The update rules: one `Agent` subclass for each."""
