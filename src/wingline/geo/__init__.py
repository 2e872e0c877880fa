"""WGS84 points, altitude frames, poses, geodesy and terrain."""
