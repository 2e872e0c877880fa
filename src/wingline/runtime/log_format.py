"""Rate-limited logging to standard error."""

import logging
import os

_MAX_LINES = 20
_WINDOW_S = 60.0


class RateLimitFilter(logging.Filter):
    """Limits each log statement, so that a per-frame error cannot flood the log or the disk."""

    def __init__(self) -> None:
        super().__init__()
        # The start time and line count of the current window, keyed by source location.
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        location = (record.pathname, record.lineno)
        start_s, line_count = self._windows.get(location, (record.created, 0))
        record.note = ""
        if not 0 <= record.created - start_s < _WINDOW_S:
            if line_count > _MAX_LINES:
                record.note = f" (after {line_count - _MAX_LINES} similar lines were suppressed)"
            start_s, line_count = record.created, 0
        self._windows[location] = (start_s, line_count + 1)
        if line_count + 1 == _MAX_LINES:
            record.note = " (similar lines are suppressed for the rest of this minute)"
        return line_count < _MAX_LINES


def configure_logging(name: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(RateLimitFilter())
    logging.basicConfig(
        format=f"%(asctime)s %(levelname)s {name}: %(message)s%(note)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
        handlers=[handler],
    )
    is_debug = os.environ.get("WINGLINE_DEBUG")
    logging.getLogger("wingline").setLevel(logging.DEBUG if is_debug else logging.INFO)
