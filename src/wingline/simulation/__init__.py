"""Simulated cameras and vehicles, which let the real services run without hardware."""
