"""Durable runs on Temporal. Experimental, and needs the `temporal` extra."""

from kernlet.errors import OutcomeUnknown, import_extra

import_extra("temporalio", "temporal")

from kernlet.temporal.client import DurableClient, DurableRun  # noqa: E402
from kernlet.temporal.errors import LimitReached, RemoteError, RunStuck  # noqa: E402
from kernlet.temporal.worker import create_replayer, create_worker  # noqa: E402

__all__ = [
    "DurableClient",
    "DurableRun",
    "LimitReached",
    "OutcomeUnknown",
    "RemoteError",
    "RunStuck",
    "create_replayer",
    "create_worker",
]
