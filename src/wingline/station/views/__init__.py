"""The map, 3D and video widgets that several tabs share."""
