"""The contract with aiortc's and aioice's private names, checked between two real transports."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiortc import rtp

from wingline.errors import WinglineError
from wingline.streaming.aiortc_adapter import SrtpTransport


@asynccontextmanager
async def connect_transports(on_rtcp=lambda data: None):
    """Yield a transport that is connected over loopback to a peer, which calls `on_rtcp`."""
    sender, peer = SrtpTransport("server", lambda data: None), SrtpTransport("client", on_rtcp)
    async with asyncio.timeout(30):
        await asyncio.gather(sender.bind("127.0.0.1"), peer.bind("127.0.0.1"))
        (candidate,) = sender.transport.iceGatherer.getLocalCandidates()
        assert candidate.ip == "127.0.0.1"
        await peer.transport.addRemoteCandidate(candidate)
        try:
            await asyncio.gather(
                *(
                    a.connect(b.transport.iceGatherer.getLocalParameters(), b.getLocalParameters())
                    for a, b in [(sender, peer), (peer, sender)]
                )
            )
            yield sender
        finally:
            await asyncio.gather(sender.close(), peer.close())


def test_rtcp_is_encrypted_and_delivered_to_the_callback():
    async def check_delivery():
        received, packet = asyncio.Queue(), bytes(rtp.RtcpByePacket([1]))
        async with connect_transports(received.put_nowait) as sender:
            assert sender.send_packets([packet], is_rtcp=True)
            assert await received.get() == packet
        assert not sender.send_packets([packet], is_rtcp=True)
        assert sender.get_queue_size() == 0

    asyncio.run(check_delivery())


def test_a_binding_response_calls_the_callback():
    async def check_response():
        responses = asyncio.Queue()
        async with connect_transports() as sender:
            sender.send_binding_request(lambda message, address: responses.put_nowait(address))
            assert (await responses.get())[0] == "127.0.0.1"

    asyncio.run(check_response())


def test_consent_checks_are_disabled():
    async def check_tasks():
        async with connect_transports():
            assert not any("query_consent" in repr(task.get_coro()) for task in asyncio.all_tasks())

    asyncio.run(check_tasks())


def test_a_bind_failure_names_the_host():
    async def bind_unassigned_address():
        await SrtpTransport("server", lambda data: None).bind("fe80::1")

    with pytest.raises(WinglineError, match="fe80::1"):
        asyncio.run(bind_unassigned_address())
