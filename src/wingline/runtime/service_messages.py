"""What a service's process sends to its supervisor."""

from typing import NamedTuple

from wingline.errors import WinglineError

HEARTBEAT_INTERVAL_S = 0.2
SHARED_SUPERVISOR_VARIABLE = "SUPERVISOR_IS_SHARED"
"""Set by a supervisor of several services, which serves their metrics and prints their ports."""


class ReadyMessage(NamedTuple):
    ports: dict[str, int]
    setting_names: list[str]


class HeartbeatMessage(NamedTuple):
    """The interpreter runs, and the work loop has iterated since the previous heartbeat."""


class RestartMessage(NamedTuple):
    """The process is about to replace its image, and to start again."""


class MetricsMessage(NamedTuple):
    page: str


type ServiceMessage = (
    ReadyMessage | HeartbeatMessage | RestartMessage | MetricsMessage | WinglineError
)
