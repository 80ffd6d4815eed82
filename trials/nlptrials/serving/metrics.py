"""What /metrics reports. No label holds anything that a client chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "nlptrials_requests", "Requests to predict.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "nlptrials_request_seconds", "Time to a successful answer.", registry=registry
        )
        self.batch_rows = Histogram(
            "nlptrials_batch_rows",
            "Rows that the model was given together.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        self.waiting = Gauge(
            "nlptrials_queued_requests", "Requests that wait for the model.", registry=registry
        )
