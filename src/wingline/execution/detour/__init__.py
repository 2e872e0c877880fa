"""Stop for, fly round and report what the map does not show."""
