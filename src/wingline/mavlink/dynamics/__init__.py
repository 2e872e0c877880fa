"""The flight model: how each autopilot flies a list of waypoints."""
