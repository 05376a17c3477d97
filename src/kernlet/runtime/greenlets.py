"""Lets the background loop share a thread with gevent's greenlets."""

import asyncio
import sys
from typing import Any


def hide_loop_from_other_greenlets() -> None:
    """Call this on the loop's own thread, before the loop runs.

    Once gevent has patched `threading`, that thread is a greenlet. Python keeps one running loop
    for each real thread, so every other greenlet would see this one, and Django would refuse its
    queries. So the running loop is swapped whenever control enters or leaves this greenlet.
    """
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("threading"):
        return
    import greenlet

    own = greenlet.getcurrent()
    put_aside = asyncio._get_running_loop()  # that of a greenlet which is in `asyncio.run`
    asyncio._set_running_loop(None)

    def is_inside(each: Any) -> bool:
        """Async code may start greenlets of its own, as SQLAlchemy does."""
        while each is not None and each is not own:
            each = each.parent
        return each is own

    def on_switch(event: str, origin_and_target: Any) -> None:
        nonlocal put_aside
        origin, target = origin_and_target
        if is_inside(origin) != is_inside(target):
            running = asyncio._get_running_loop()
            asyncio._set_running_loop(put_aside)
            put_aside = running
        if earlier_tracer:
            earlier_tracer(event, origin_and_target)

    earlier_tracer = greenlet.settrace(on_switch)
