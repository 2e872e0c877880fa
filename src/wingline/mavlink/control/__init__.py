"""Flight control over MAVLink: the vehicle's state, and setpoints for GUIDED and OFFBOARD."""
