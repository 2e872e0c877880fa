"""The fleet service: one drone's health, logs, pose, gimbal and flight control."""

from wingline.services.fleet.service import run
from wingline.services.fleet.settings import Settings

__all__ = ["Settings", "run"]
