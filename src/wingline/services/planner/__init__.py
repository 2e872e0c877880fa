"""The planner's gRPC service."""

from wingline.services.planner.service import Settings, run

__all__ = ["Settings", "run"]
