import pytest
from hypothesis import given
from hypothesis import strategies as st

from wingline.errors import InputError, WinglineError
from wingline.transport.addresses import (
    bind_socket,
    find_available_port,
    join_address,
    split_address,
)


@given(st.ip_addresses().map(str) | st.just("drone-1.local"), st.integers(0, 65535))
def test_addresses_round_trip(host, port):
    assert split_address(join_address(host, port), 7) == (host, port)
    assert split_address(host, 7) == (host, 7)


@pytest.mark.parametrize("text", ["", ":80", "a:b", "a:65536", "http://a", "a/b", "me@a", "[::1"])
def test_malformed_address_is_rejected(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        split_address(text, 7)


def test_bind_error_names_the_port_in_use():
    with bind_socket("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(WinglineError, match=f"127.0.0.1:{port}: the port is in use"):
            bind_socket("127.0.0.1", port)


def test_find_available_port_skips_a_port_in_use():
    with bind_socket("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        assert find_available_port(port) not in (0, port)
