"""Controls, forms, charts and the theme, with no dependency on drones or missions."""
