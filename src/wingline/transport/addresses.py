"""Parse and format network addresses, and bind sockets."""

import errno
import ipaddress
import socket
from urllib.parse import urlsplit

from wingline.errors import InputError, WinglineError


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str, default_port: int) -> tuple[str, int]:
    """Parse `HOST`, `HOST:PORT`, an IPv6 address or `[IPV6]:PORT` into a host and a port."""
    is_bare_ipv6 = address.count(":") > 1 and "[" not in address
    location = f"[{address}]" if is_bare_ipv6 else address
    try:
        parts = urlsplit(f"//{location}")
        if not parts.hostname or parts.netloc != location or "@" in location or " " in location:
            raise ValueError(address)
        return parts.hostname, default_port if parts.port is None else parts.port
    except ValueError as error:
        raise InputError(f"{address!r} is not an address: expected HOST or HOST:PORT") from error


def is_loopback(bound_socket: socket.socket) -> bool:
    return ipaddress.ip_address(bound_socket.getsockname()[0]).is_loopback


def is_loopback_host(host: str) -> bool:
    """Return whether `host` resolves to a loopback address."""
    with bind_socket(host, 0, socket.SOCK_DGRAM) as bound_socket:
        return is_loopback(bound_socket)


def bind_socket(host: str, port: int, socket_type: int = socket.SOCK_STREAM) -> socket.socket:
    """Return a listening TCP socket or a bound UDP socket. Port 0 selects an unused port."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket_type)
    try:
        if socket_type == socket.SOCK_STREAM:
            # A restarted service must not wait for its old connections to time out.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        if socket_type == socket.SOCK_STREAM:
            listener.listen()
    except OSError as error:
        listener.close()
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise WinglineError(f"cannot listen on {join_address(host, port)}: {cause}") from error
    return listener


def find_available_port(preferred_port: int) -> int:
    """Return `preferred_port` if it is unused on loopback, and otherwise any unused port."""
    try:
        bound_socket = bind_socket("127.0.0.1", preferred_port)
    except WinglineError:
        bound_socket = bind_socket("127.0.0.1", 0)
    with bound_socket:
        return bound_socket.getsockname()[1]
