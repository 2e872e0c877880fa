"""MAVLink: the connection, its protocols, telemetry, gimbal control and vehicle dynamics."""
