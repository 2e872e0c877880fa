"""Frame capture, object detection and tracking."""
