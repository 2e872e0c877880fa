"""Radio link measurement and video rate control."""
