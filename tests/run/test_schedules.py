"""No call runs twice, unapproved, under another context or past its budget, on any keeper.

KERNLET_TEST_SCHEDULES multiplies the number of schedules, for a longer search.
"""

import asyncio
import os
import uuid
from collections import Counter

import pytest
from temporalio.worker import Worker

from kernlet.functions import approval, invocation
from kernlet.run.journal import Journal
from kernlet.temporal import DurableClient, create_worker
from kernlet.temporal import worker as workers
from tests.run import schedules
from tests.run.schedules import World, drive_history, drive_temporal, drive_thread, make_kernel

TIMES = int(os.environ.get("KERNLET_TEST_SCHEDULES", "1"))

pytestmark = pytest.mark.filterwarnings("ignore::kernlet.experimental.ExperimentalWarning")


@pytest.fixture(autouse=True)
def _writers_can_die(monkeypatch):
    schedules.let_writers_die(monkeypatch)


def new_world(seed):
    return World(uuid.uuid4().hex, seed)


async def outcome(seed, drive, *how, rough=False, met=None):
    world = new_world(seed)
    answer = await drive(world, *how, rough)
    assert not world.faults, f"seed {seed}: {world.faults[0]}"
    if met is not None:
        met.update(world.met)
    return world.outcome(answer)


async def test_in_a_history():
    kernel, met = make_kernel(), Counter()
    for seed in range(200 * TIMES):
        await outcome(seed, drive_history, kernel, rough=True, met=met)
    print(met)
    assert min(met[f"cancellations by {kind}"] for kind in ("asyncio", "anyio")) > 10


async def test_in_a_store(store):
    kernel, met = make_kernel(), Counter()
    for seed in range(60 * TIMES):
        await outcome(seed, drive_thread, kernel, store, rough=True, met=met)
    print(met)
    assert len(met) == 6 and min(met.values()) > 3


async def test_the_three_keepers_agree(temporal, tmp_path, monkeypatch):
    # With nothing cached, each task is as if on a new worker, which must replay the whole run.
    monkeypatch.setattr(workers, "Worker", lambda *a, **k: Worker(*a, max_cached_workflows=0, **k))
    kernel, queue, met = make_kernel(), uuid.uuid4().hex, Counter()
    runs, room = await DurableClient.connect(temporal, queue=queue), asyncio.Semaphore(4)

    async def compare(seed):
        async with room:
            in_history = await outcome(seed, drive_history, kernel)
            assert await outcome(seed, drive_thread, kernel, tmp_path / "s.db") == in_history
            assert await outcome(seed, drive_temporal, runs, met=met) == in_history
            if seed % 3 == 0:
                await outcome(seed, drive_temporal, runs, rough=True, met=met)
            return in_history

    async with create_worker(runs.client, kernel, queue=queue):
        outcomes = await asyncio.gather(*map(compare, range(12 * TIMES)))
    print(met)
    assert sum(each is not None for each in outcomes) > 4 and len(met) == 3


async def forgets_that_a_call_began(step, record, journal):
    record.replayed = step.function.composite
    if record.replayed:
        record.state = "begun"


PLANTED = {
    "under another context": (Journal, "check_caller", lambda journal, identity: None),
    "past its budget": (Journal, "spent_under", lambda journal, path: ()),
    "ran unapproved": (approval, "_covered", lambda approval, function, values: values),
    "ran twice": (invocation, "_begin", forgets_that_a_call_began),
}


@pytest.mark.parametrize("fault", PLANTED)
async def test_a_planted_fault_is_caught(fault, monkeypatch, tmp_path):
    monkeypatch.setattr(*PLANTED[fault])
    kernel = make_kernel()
    for seed in range(60):
        world = new_world(seed)
        await drive_thread(world, kernel, tmp_path / "s.db", True)
        if any(fault in found for found in world.faults):
            return
    pytest.fail("No schedule noticed it.")
