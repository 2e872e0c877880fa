"""The fakes' connection to the test's `GpuHarness`, which holds their settings and runs models."""

import os
from multiprocessing.connection import Client

_connection = Client(os.environ["GPU_HARNESS_ADDRESS"])


def call_harness(method, *arguments):
    _connection.send((method, arguments))
    return _connection.recv()


SETTINGS = call_harness("register_worker", os.getpid())
