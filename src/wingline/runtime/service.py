"""A service is a module with `Settings(ServiceSettings)` and `run(settings, lifetime)`."""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from wingline.runtime.environment import ENV_PREFIX

SHARED_MEMORY_DIRECTORY = Path("/dev/shm" if Path("/dev/shm").is_dir() else tempfile.gettempdir())

Port = Annotated[int, Field(ge=0, le=65535)]
"""0 takes any free port."""


class ServiceSettings(BaseSettings):
    """Each field `x` is read from `WINGLINE_X`. An empty variable counts as unset."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
    )

    host: str = "127.0.0.1"
    """Any but a loopback address turns on TLS and credentials."""


class OnboardSettings(ServiceSettings):
    """For the services that share the drone's bus and frames."""

    redis_url: str = Field("redis://127.0.0.1:6379", repr=False)
    frame_ring: Path = SHARED_MEMORY_DIRECTORY / "wingline-frames"


@dataclass
class ServiceLifetime:
    """A service's readiness callback, stop event and last progress."""

    on_ready: Callable[[dict[str, int]], object] = lambda ports: None
    stop: threading.Event = field(default_factory=threading.Event)
    _last_progress_s: float | None = field(default=None, init=False)

    def ready(self, **ports: int) -> None:
        """Report that the service is ready, with each bound port keyed by its setting's name."""
        self.on_ready(ports)

    def report_progress(self) -> None:
        """Call it in each iteration of the work loop, which must iterate at least once a second."""
        self._last_progress_s = time.monotonic()

    def get_stall_s(self) -> float:
        """Return the time since `report_progress`, or 0 with no work loop or during shutdown."""
        last_progress_s = self._last_progress_s
        if last_progress_s is None or self.stop.is_set():
            return 0.0
        return time.monotonic() - last_progress_s
