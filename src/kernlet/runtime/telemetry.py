"""Spans and histograms, through `opentelemetry-api`.

Importing the API would add much to start-up. A program that has set up a provider has imported it
already, so until then nothing is imported or done.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, MeterProvider
    from opentelemetry.trace import Tracer, TracerProvider

_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]
_OFF = contextlib.nullcontext()

muted = ContextVar("kernlet_telemetry_muted", default=False)


def _tracer_provider() -> TracerProvider | None:
    if "opentelemetry.trace" not in sys.modules or muted.get():
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    unset = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if unset else provider


def _meter_provider() -> MeterProvider | None:
    if "opentelemetry.metrics" not in sys.modules or muted.get():
        return None
    from opentelemetry import metrics

    provider = metrics.get_meter_provider()
    # The API's own providers only stand in for a real one. Its proxy has no public name.
    unset = type(provider).__module__.startswith(metrics.__name__)
    return None if unset else provider


def is_on() -> bool:
    return "opentelemetry" in sys.modules and bool(_tracer_provider() or _meter_provider())


def captures_content() -> bool:
    """Prompts, answers, arguments and results are recorded only if this variable says so."""
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return setting.lower() in ("true", "span_only", "span_and_event")


def span(
    name: str, attributes: dict[str, Any], *, client: bool = False
) -> contextlib.AbstractContextManager[None]:
    """A current span. What is added to `attributes` inside the block is recorded too."""
    provider = _tracer_provider()
    return _span(provider, name, attributes, client) if provider else _OFF


@contextlib.contextmanager
def _span(
    provider: TracerProvider, name: str, attributes: dict[str, Any], client: bool
) -> Iterator[None]:
    from opentelemetry import trace

    kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
    # An exception's text may quote a prompt or a password, so only its type is recorded.
    with _tracer(provider).start_as_current_span(
        name,
        kind=kind,
        attributes=_known(attributes),
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes(_known(attributes))
            if attributes.get("error.type"):
                current.set_status(trace.StatusCode.ERROR)


def record(name: str, unit: str, value: float, attributes: Mapping[str, Any]) -> None:
    """Add a value to a histogram of seconds (`s`) or of tokens (`{token}`)."""
    if provider := _meter_provider():
        _histogram(provider, name, unit).record(value, _known(attributes))


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value is not None}


@functools.lru_cache(maxsize=4)
def _tracer(provider: TracerProvider) -> Tracer:
    return provider.get_tracer("kernlet")


@functools.lru_cache(maxsize=32)
def _histogram(provider: MeterProvider, name: str, unit: str) -> Histogram:
    bounds = _SECONDS if unit == "s" else _TOKENS
    meter = provider.get_meter("kernlet")
    return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)
