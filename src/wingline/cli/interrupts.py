"""Ending a long command at a safe point."""

import signal
import threading


def create_stop_event() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set, so that they do not discard the outputs."""
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    return stop_event
