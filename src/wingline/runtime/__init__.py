"""Process supervision, service settings, logging and metrics."""
