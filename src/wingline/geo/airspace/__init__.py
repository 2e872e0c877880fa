"""The map that a vehicle carries: ground, obstacles, fences and zones in local metres."""

from wingline.geo.airspace.airspace_map import AirspaceMap, NearbyObstacles, create_open_airspace

__all__ = ["AirspaceMap", "NearbyObstacles", "create_open_airspace"]
