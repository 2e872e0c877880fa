"""Upload missions to vehicles over MAVLink. This package never arms one or starts a flight."""
