"""The feed sends only to listeners that these tests open on loopback."""

import re
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

from tests.fleet.exports.incidents import MARKUP_TEXT, add_target
from tests.support import require_program
from wingline.errors import InputError, WinglineError
from wingline.fleet.exports.feed import CotFeed, TlsCredentials
from wingline.fleet.incident import SightingFilter
from wingline.transport.certificates import generate_self_signed_certificate


@contextmanager
def run_feed(incident, scheme, listener, *arguments, **options):
    listener.settimeout(30)
    url, stop_event = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", threading.Event()
    with listener, ThreadPoolExecutor() as executor:
        future = executor.submit(CotFeed(incident, url, *arguments, **options).run, stop_event)
        try:
            yield future
        finally:
            stop_event.set()


def iter_events(connection):
    """Yield each event's type and its callsign, or the uid that it deletes."""
    connection.settimeout(30)
    buffer = b""
    while data := connection.recv(2**16):
        *documents, buffer = re.split(rb"(?<=</event>)", buffer + data)
        for event in map(ElementTree.fromstring, documents):
            element = event.find("detail")[0]
            yield event.get("type"), element.get("callsign") or element.get("uid")


def read_events(events, count):
    return {next(events) for _ in range(count)}


@pytest.mark.slow
def test_tcp_carries_each_change_and_recovers_from_a_disconnection(incident):
    listener = socket.create_server(("127.0.0.1", 0))
    uids = {each.number: each.uid for each in incident.list_sightings()}
    with run_feed(incident, "tcp", listener):
        with listener.accept()[0] as connection:
            events = iter_events(connection)
            expected = {("a-u-G", MARKUP_TEXT), ("t-x-d-d", uids["2-1"]), ("a-u-G", "person 3-1")}
            assert read_events(events, 3) == expected
            add_target(incident, 5, 200)
            assert next(events) == ("a-u-G", "person 5-1")
            incident.merge_sightings("5-1", "3-1")
            assert read_events(events, 2) == {("a-u-G", "person 5-1"), ("t-x-d-d", uids["3-1"])}
        incident.mark_sighting("5-1", name="renamed")
        with listener.accept()[0] as connection:
            expected ^= {("a-u-G", "person 3-1"), ("t-x-d-d", uids["3-1"]), ("a-u-G", "renamed")}
            assert read_events(iter_events(connection), 4) == expected


@pytest.mark.slow
def test_udp_repeats_the_selected_sightings_and_deletes_deselected_ones(incident):
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind(("127.0.0.1", 0))
    confirmed = SightingFilter(statuses=["confirmed"])
    with run_feed(incident, "udp", listener, confirmed, refresh_period_s=0.2):
        events = iter_events(listener)
        assert read_events(events, 2) == {("a-u-G", MARKUP_TEXT)}
        assert ("t-x-d-d", incident.mark_sighting("1-1", "unreviewed").uid) in events


@pytest.mark.slow
@pytest.mark.parametrize("server_name", ["takserver", "other"])
def test_tls_authenticates_both_ends(incident, tmp_path, server_name):
    server_pem, client_pem = tmp_path / "server.pem", tmp_path / "client 100%.pem"
    server_pem.write_text("".join(generate_self_signed_certificate("takserver")))
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=client -keyout - -out -"
    client_pem.write_bytes(subprocess.check_output([require_program("openssl"), *options.split()]))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_pem)
    context.load_cert_chain(server_pem)
    context.verify_mode = ssl.CERT_REQUIRED
    listener = context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True)
    credentials = TlsCredentials(client_pem, server_pem, server_name=server_name)
    with run_feed(incident, "tls", listener, tls=credentials) as future:
        if server_name == "takserver":
            with listener.accept()[0] as connection:
                assert ("a-u-G", "person 3-1") in iter_events(connection)
        else:
            with pytest.raises(OSError):
                listener.accept()
            with pytest.raises(WinglineError, match=r"cannot connect .*Hostname mismatch"):
                future.result(30)


@pytest.mark.parametrize(
    "url",
    ["127.0.0.1:8087", "tcp://127.0.0.1", "file://out:1", "tcp://127.0.0.1:99999", "tls://x:1"],
)
def test_an_incomplete_address_is_refused_before_any_connection(incident, url):
    with pytest.raises(InputError, match="URL"):
        CotFeed(incident, url)
