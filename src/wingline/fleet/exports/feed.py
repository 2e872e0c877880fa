"""A live Cursor-on-Target feed of an incident's sightings, over pytak's transports."""

import asyncio
import logging
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from wingline.errors import InputError, WinglineError
from wingline.fleet.exports.cot import build_delete_event, build_event
from wingline.fleet.exports.text import serialize_xml
from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.sighting_types import Sighting

with warnings.catch_warnings(action="ignore"):  # It warns of optional packages, which are unused.
    import pytak

REFRESH_PERIOD_S = 60.0
"""Every event is repeated at this period, for clients that join late and for lost datagrams."""

_TICK_S = 0.1
_MAX_EVENTS_PER_TICK = 20
_NETWORK_TIMEOUT_S = 10.0
_RETRY_INTERVAL_S = 2.0
# Without `+wo` (write only), pytak would also bind the destination's address.
_PYTAK_SCHEMES = {
    "tcp": "tcp",
    "tls": "tls",
    "udp": "udp+wo",
    "udp+wo": "udp+wo",
    "udp+broadcast": "udp+broadcast+wo",
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TlsCredentials:
    """`certificate` is PKCS #12 (`.p12`) or PEM. `server_name` defaults to the URL's host."""

    certificate: Path
    ca: Path
    key: Path | None = None
    password: str = field(default="", repr=False)
    server_name: str = ""


class CotFeed:
    """Sends a marker for each located sighting that matches `sighting_filter`, and each change.

    A marker is deleted when its sighting is marked false, is merged or no longer matches.
    """

    def __init__(
        self,
        incident: Incident,
        url: str,
        sighting_filter: SightingFilter | None = None,
        tls: TlsCredentials | None = None,
        refresh_period_s: float = REFRESH_PERIOD_S,
    ) -> None:
        self._config, self._url = _build_config(url, tls), url
        self._outbox = _Outbox(incident, sighting_filter or SightingFilter(), refresh_period_s)
        self._has_connected = False

    def run(
        self, stop_event: threading.Event, on_sent: Callable[[], object] = lambda: None
    ) -> None:
        """Send until `stop_event` is set. Only the first connection's failure is an error.

        `on_sent` is called each time that the due events have been written.
        """
        last_reason = ""
        while not stop_event.is_set():
            try:
                asyncio.run(self._run_connection(stop_event, on_sent))
            except OSError as error:
                reason = str(error) or f"no progress within timeout_s={_NETWORK_TIMEOUT_S:g}"
                if not self._has_connected:
                    raise WinglineError(f"cannot connect to {self._url}: {reason}") from error
                if reason != last_reason:
                    _log.warning("cannot send to %s: %s; retrying", self._url, reason)
                last_reason = reason
                self._outbox.requeue_all()
                stop_event.wait(_RETRY_INTERVAL_S)

    async def _connect(self) -> tuple[Any, Any]:
        try:
            return await asyncio.wait_for(pytak.protocol_factory(self._config), _NETWORK_TIMEOUT_S)
        except (SyntaxError, ValueError) as error:  # pytak's types for certificate errors.
            raise ConnectionError(str(error.__cause__ or error)) from error

    async def _run_connection(
        self, stop_event: threading.Event, on_sent: Callable[[], object]
    ) -> None:
        reader, writer = await self._connect()
        if reader or not self._has_connected:
            _log.info("Sending sightings to %s", self._url)
        self._has_connected = True
        receiver = reader and asyncio.create_task(_discard_input(reader))
        try:
            while not stop_event.is_set():
                if receiver and receiver.done():
                    raise ConnectionError("the server closed the connection")
                async with asyncio.timeout(_NETWORK_TIMEOUT_S):
                    for event in self._outbox.pop_due_events():
                        if reader:
                            writer.write(event)
                            await writer.drain()
                        else:
                            await writer.send(event)
                on_sent()
                await asyncio.sleep(_TICK_S)
        finally:
            writer.close()


class _Outbox:
    """Decides which events to send next. Changes precede the periodic repetitions."""

    def __init__(
        self, incident: Incident, sighting_filter: SightingFilter, refresh_period_s: float
    ) -> None:
        self._incident, self._filter = incident, sighting_filter
        self._refresh_period_s = refresh_period_s
        self._change_number: int | None = None
        self._sightings: dict[str, Sighting] = {}
        # Both are keyed by uid. The second has the time of the last transmission, oldest first.
        self._changed: OrderedDict[str, None] = OrderedDict()
        self._sent_s: OrderedDict[str, float] = OrderedDict()

    def requeue_all(self) -> None:
        self._sent_s = OrderedDict.fromkeys(reversed(self._sent_s), -self._refresh_period_s)

    def pop_due_events(self) -> list[bytes]:
        self._read_changes()
        events, now_s = list[bytes](), time.monotonic()
        while len(events) < _MAX_EVENTS_PER_TICK:
            if self._changed:
                uid, _ = self._changed.popitem()  # The newest change is the most urgent.
            else:
                uid, sent_s = next(iter(self._sent_s.items()), ("", now_s))
                if now_s - sent_s < self._refresh_period_s:
                    break
            self._sent_s[uid] = now_s
            self._sent_s.move_to_end(uid)
            sighting = self._sightings.get(uid)
            if sighting and sighting.position and sighting.status != "false":
                event = build_event(sighting)
            else:
                event = build_delete_event(uid)
            events.append(serialize_xml(event, indent=False))
        return events

    def _read_changes(self) -> None:
        if (change_number := self._incident.get_change_number()) == self._change_number:
            return
        for sighting in self._list_sightings(changed_after=self._change_number):
            self._sightings[sighting.uid] = sighting
            if sighting.position:
                self._changed[sighting.uid] = None
        self._change_number = change_number
        known_count = len(self._sightings)
        if self._filter.limit or self._incident.count_sightings(self._filter) < known_count:
            remaining = {each.uid for each in self._list_sightings(changed_after=None)}
            for uid in self._sightings.keys() - remaining:
                if self._sightings.pop(uid).position:
                    self._changed[uid] = None

    def _list_sightings(self, changed_after: int | None) -> list[Sighting]:
        sighting_filter = replace(self._filter, changed_after=changed_after)
        return self._incident.list_sightings(sighting_filter, with_crops=False)


async def _discard_input(reader: asyncio.StreamReader) -> None:
    """Read until the connection closes. A server relays other clients' events to this one."""
    with suppress(OSError):
        while await reader.read(2**16):
            pass


def _build_config(url: str, tls: TlsCredentials | None) -> dict[str, str]:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in _PYTAK_SCHEMES and parts.hostname and parts.port
    except ValueError:
        is_valid = False
    if not is_valid or "@" in url or "[" in url:
        raise InputError(
            "the feed's URL must be SCHEME://HOST:PORT, with a host name or an IPv4 address, and "
            "the scheme tcp, tls, udp or udp+broadcast"
        )
    if (parts.scheme == "tls") != bool(tls):
        message = "a tls:// URL requires `certificate` and `ca`, and no other URL accepts them"
        raise InputError(message, settings=["certificate", "ca"])
    config = {"COT_URL": f"{_PYTAK_SCHEMES[parts.scheme]}://{parts.netloc}"}
    if tls:
        paths = {"CERT": tls.certificate, "KEY": tls.key or tls.certificate, "CAFILE": tls.ca}
        for suffix, path in paths.items():
            if not Path(path).is_file():
                raise InputError(f"no such file: {path}")
            config[f"PYTAK_TLS_CLIENT_{suffix}"] = str(path)
        config["PYTAK_TLS_CLIENT_PASSWORD"] = tls.password
        config["PYTAK_TLS_SERVER_EXPECTED_HOSTNAME"] = tls.server_name
    # pytak passes the values through ConfigParser's interpolation.
    return {key: value.replace("%", "%%") for key, value in config.items()}
