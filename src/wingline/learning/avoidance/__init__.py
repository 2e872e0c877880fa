"""The avoidance task: its scenes, simulator, environments and networks."""
