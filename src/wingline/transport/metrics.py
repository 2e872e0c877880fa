"""The Prometheus metrics of every gRPC server. Services define their own metrics separately."""

from prometheus_client import Counter, Histogram

DELAY_BUCKETS_S = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2)

_RPC_COUNTER = Counter("wingline_rpcs", "Completed calls.", ["method", "code"])
_RPC_DURATION = Histogram(
    "wingline_rpc_duration_seconds",
    "Duration of completed calls.",
    ["method"],
    buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 120),
)


def record_rpc(method: str, code: str, duration_s: float) -> None:
    """Record a completed call. `method` must be a known one, to bound the label cardinality."""
    name = method.rpartition(".")[2]
    _RPC_COUNTER.labels(name, code).inc()
    _RPC_DURATION.labels(name).observe(duration_s)
