"""Gimbal control through MAVLink's gimbal protocol v2."""
