"""The `/metrics` endpoint: of one service under `serve`, and of all services under `up`."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace

from prometheus_client import CONTENT_TYPE_LATEST, Metric, disable_created_metrics, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from wingline.runtime.service import Port, ServiceSettings
from wingline.transport.document_server import run_document_server

log = logging.getLogger(__name__)

disable_created_metrics()


class MetricsSettings(ServiceSettings):
    metrics_port: Port | None = None


@contextmanager
def run_metrics_server(
    settings: MetricsSettings, render: Callable[[], bytes] = generate_latest
) -> Iterator[None]:
    if settings.metrics_port is None:
        yield
        return
    with run_document_server(
        settings.host, settings.metrics_port, "/metrics", CONTENT_TYPE_LATEST, render
    ) as port:
        log.info("metrics on port %d, at /metrics", port)
        yield


def merge_metrics(pages: Mapping[str, str]) -> bytes:
    """Merge Prometheus pages, keyed by service, into one with the label `service`."""
    merged: dict[str, Metric] = {}
    for service, page in pages.items():
        for family in text_string_to_metric_families(page):
            metric = Metric(family.name, family.documentation, family.type)
            merged.setdefault(family.name, metric).samples += [
                sample._replace(labels={"service": service, **sample.labels})
                for sample in family.samples
            ]
    return generate_latest(SimpleNamespace(collect=merged.values))
