"""The Mission tab: its map, its forms and the planned flight."""
