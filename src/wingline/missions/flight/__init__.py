"""From one route to a entire formation's flight, pad to pad."""
