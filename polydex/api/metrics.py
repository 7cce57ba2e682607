"""Prometheus metrics. Labels hold only names that the server defines or that its catalog has, so they stay few."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from polydex.database import Database
from polydex.model.errors import StorageError

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_TABLE_GAUGES = {"rows": "Rows in the table.", "bytes": "Size of the table's rows."}
_INDEX_GAUGES = {
    "rows": "Rows in the index.",
    "bytes": "Size of the index.",
    "lag": "Changes that the index has yet to apply.",
    "progress": "How far the backfill is, from 0 to 1.",
}


class Metrics:
    def __init__(self, db: Database) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        labels = ("protocol", "operation")
        self._requests = Counter("polydex_requests", "Requests answered.", (*labels, "status"), registry=registry)
        self._seconds = Histogram(
            "polydex_request_seconds", "Time to answer a request.", labels, registry=registry, buckets=_BUCKETS
        )
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}
        registry.register(_State(db))
        ProcessCollector(registry=registry)

    def count(self, protocol: str, operation: str, status: int, seconds: float) -> None:
        # `labels` costs more than counting does.
        if (series := self._series.get(name := (protocol, operation, status))) is None:
            series = self._series[name] = self._requests.labels(*name), self._seconds.labels(protocol, operation)
        series[0].inc()
        series[1].observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class _State(Collector):
    """Read when it is asked for, so that writes pay nothing, and what was dropped leaves no series behind."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def collect(self) -> Iterator[Metric]:
        health = self._db.health()
        yield GaugeMetricFamily("polydex_healthy", "1 while /health says ok.", health["status"] == "ok")
        yield GaugeMetricFamily("polydex_log_lag", "Changes between this node and Kafka.", health["log"]["lag"])
        try:
            tables = self._db.list_tables()
        except StorageError:  # The other metrics matter most now.
            return
        for name, meaning in _TABLE_GAUGES.items():
            yield _gauge(f"table_{name}", meaning, ["table"], [([table["name"]], table[name]) for table in tables])
        labels = ["table", "index", "kind"]
        indexes = [([table["name"], it["name"], it["kind"]], it) for table in tables for it in table["indexes"]]
        for name, meaning in _INDEX_GAUGES.items():
            yield _gauge(f"index_{name}", meaning, labels, [(names, it[name]) for names, it in indexes])
        failing = [(names, float(it["error"] is not None)) for names, it in indexes]
        yield _gauge("index_failing", "1 while the index has an error.", labels, failing)


def _gauge(name: str, meaning: str, labels: list[str], samples: list[tuple[list[str], float]]) -> Metric:
    gauge = GaugeMetricFamily(f"polydex_{name}", meaning, labels=labels)
    for values, value in samples:
        gauge.add_metric(values, value)
    return gauge
