"""An event loop on a background thread, for asyncio servers inside synchronous programs."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager


@contextmanager
def run_event_loop_thread(name: str = "viewers") -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name=name, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def enter_async_context(
    loop: asyncio.AbstractEventLoop, context: AbstractAsyncContextManager[None]
) -> Iterator[None]:
    """Enter and exit `context` on `loop`, from another thread."""
    asyncio.run_coroutine_threadsafe(context.__aenter__(), loop).result()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(context.__aexit__(None, None, None), loop).result()
