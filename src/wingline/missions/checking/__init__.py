"""Whether missions keep clear of each other, and of the ground, buildings and airspace."""
