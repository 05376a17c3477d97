"""The real OpenTelemetry SDK, exporting to memory."""

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Telemetry:
    """The global providers can be set only once in a process, so their getters are replaced."""

    def __init__(self, monkeypatch):
        exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(exporter))
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
        monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
        self.spans = exporter.get_finished_spans

    def points(self, name):
        (resource,) = self._reader.get_metrics_data().resource_metrics
        found = [m for scope in resource.scope_metrics for m in scope.metrics if m.name == name]
        return [point for metric in found for point in metric.data.data_points]
