"""Cancellation and outcome metrics for the planner's RPCs."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc
from prometheus_client import Counter

from wingline.errors import InputError, NoPlanError
from wingline.planning.cancellation import CancellationToken

_PLANS = Counter("wingline_plans", "Plan and replan requests, by outcome.", ["outcome"])


@contextmanager
def record_plan_outcome(cancellation: CancellationToken) -> Iterator[None]:
    outcome = "failed"
    try:
        yield
        outcome = "planned"
    except NoPlanError as refusal:
        outcome = "impossible" if refusal.impossible else "not_found"
        raise
    except InputError:
        outcome = "bad_input"
        raise
    finally:
        _PLANS.labels("abandoned" if cancellation.is_cancelled() else outcome).inc()


def create_rpc_cancellation_token(context: grpc.ServicerContext) -> CancellationToken:
    """Return a token that is cancelled when the RPC completes, times out or is disconnected."""
    cancellation = CancellationToken()
    if not context.add_callback(cancellation.cancel):
        cancellation.cancel()
    return cancellation
