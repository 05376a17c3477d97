"""Jobs that a client of format version 1 sent keep running, and mean what they meant."""

import json
from pathlib import Path

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from kernlet import ConfigurationError, FunctionContext, Kernel
from kernlet.testing import ScriptedChat

JOBS = json.loads((Path(__file__).parent / "version_1_jobs.json").read_text("utf-8"))


def show(input, c: FunctionContext):
    return f"{c.context}: {input!r}"


@pytest.fixture
async def result_of(runs, serve, queue):
    model = ScriptedChat(lambda request: {"seed": request.settings.seed})
    await serve(Kernel(model, plugins=[show]))

    async def run(job):
        payload = Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(job).encode())
        await runs.client.start_workflow(
            "kernlet.run", RawValue(payload), id=queue, task_queue=queue
        )
        return await runs.get(queue).result()

    return run


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("chat", {"seed": 7}),
        ("invoke", "ann: [(1, b'a'), {2}, {3: nan}, datetime.date(2027, 1, 2)]"),
        ("run", "ann: \"ann: 'tea'\""),
        ("plan", "ann: 'tea'"),
    ],
)
async def test_each_kind_of_job(result_of, kind, value):
    assert (await result_of(JOBS[kind])).value == value


async def test_a_newer_job_is_refused_by_its_version_whatever_its_shape(result_of):
    with pytest.raises(ConfigurationError, match=r"version 3.*Upgrade"):
        await result_of({"version": 3, "kind": "new"})
