"""A client's RTSP connection, which identifies a TLS server before it sends any secret."""

import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlsplit

from wingline.client import trust_store
from wingline.errors import AccessError, InputError, WinglineError
from wingline.streaming.rtsp_digest import parse_digest_challenge
from wingline.streaming.rtsp_messages import SERVER_NAME, RtspResponse, read_response
from wingline.transport.addresses import split_address
from wingline.transport.credentials import Credentials, compute_machine_id

_STANDARD_PORTS = {"rtsp": 554, "rtsps": 322}


class RtspConnection:
    """An `rtsp://` URL follows a Wingline server's move to TLS."""

    def __init__(self, url: str, timeout_s: float) -> None:
        try:
            parts = urlsplit(url)
        except ValueError as error:
            raise InputError("the stream URL has an invalid host or port") from error
        self.address = parts.netloc.rpartition("@")[2]
        self.host, self.port = split_address(self.address, _STANDARD_PORTS[parts.scheme])
        self.path = parts.path
        self.is_tls = parts.scheme == "rtsps"
        self.tcp_socket = socket.socket()
        self._url_password = parts.password or ""
        self._machine_id = ""
        self._timeout_s = timeout_s

    def close(self) -> None:
        self.tcp_socket.close()

    def connect(self) -> RtspResponse | None:
        """Connect, and return the response to OPTIONS, or None if the server is not Wingline's."""
        with self._convert_socket_errors():
            self._open_socket()
            response = self._send_request("OPTIONS", {})
            if response and response.status == 302 and not self.is_tls:
                self.is_tls = True
                return self.connect()
        return response

    def request_setup(self, transport: str) -> RtspResponse | None:
        """Connect and send SETUP, with the URL's password or else the pairing's if one is required.

        Return None if the server is not Wingline's, or if the URL's password would be in plaintext.
        """
        if not (response := self.connect()):
            return None
        headers = {"Transport": transport}
        if response.status == 401:
            if self._url_password and not self.is_tls:
                return None
            password = self._url_password or self.load_credentials(response)[0].viewer_password
            headers["Authorization"] = f"Bearer {password}"
        with self._convert_socket_errors():
            response = self._send_request("SETUP", headers)
        if response and response.status == 401:
            remedy = "check the URL's password" if self._url_password else "pair again"
            raise AccessError(f"{self.address} refuses this machine's password: {remedy}")
        return response

    def load_credentials(self, challenge: RtspResponse) -> tuple[Credentials, str]:
        """Return the credentials of the server's certificate, and the nonce of `challenge`."""
        nonce = parse_digest_challenge(challenge.headers.get("www-authenticate", ""))
        if not (self.is_tls and nonce):
            raise AccessError(f"{self.address} requests a password without TLS: upgrade it")
        return trust_store.load_peer_credentials(self._machine_id, self.host), nonce

    def _open_socket(self) -> None:
        self.close()
        self.tcp_socket = socket.create_connection((self.host, self.port), self._timeout_s)
        self.tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.is_tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            # The certificate's digest selects the credentials, so no other server receives them.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self.tcp_socket = tls = context.wrap_socket(self.tcp_socket, server_hostname=self.host)
            certificate = tls.getpeercert(binary_form=True) or b""
            self._machine_id = compute_machine_id(ssl.DER_cert_to_PEM_cert(certificate))

    def _send_request(self, method: str, headers: Mapping[str, str]) -> RtspResponse | None:
        url = f"rtsp{'s' * self.is_tls}://{self.address}{self.path}"
        fields = (f"{name}: {value}" for name, value in {"CSeq": "1", **headers}.items())
        self.tcp_socket.sendall("\r\n".join([f"{method} {url} RTSP/1.0", *fields, "", ""]).encode())
        with self.tcp_socket.makefile("rb") as file:
            response = read_response(file)
        return response if response and response.headers.get("server") == SERVER_NAME else None

    @contextmanager
    def _convert_socket_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            if isinstance(error, TimeoutError):
                reason = f"no RTSP response within {self._timeout_s:g} s"
            elif isinstance(error, ssl.SSLError):
                reason = f"TLS failed ({error.reason})"
            raise WinglineError(f"no video from {self.address}: {reason}") from error
