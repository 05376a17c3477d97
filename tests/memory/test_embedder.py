import asyncio
import sys
import threading

import pytest

from kernlet import ConfigurationError
from kernlet.connectors import LocalEmbedding
from kernlet.memory import Memory


@pytest.mark.model
async def test_the_embedded_model_stops_when_its_caller_is_cancelled(monkeypatch):
    runs, entered, leave = [], threading.Event(), threading.Event()
    embedder = LocalEmbedding()
    await embedder.embed("Loaded.")
    session = sys.modules["onnxruntime"].InferenceSession
    real = session.run

    def run(*arguments):
        runs.append(1)
        entered.set()
        leave.wait()
        return real(*arguments)

    monkeypatch.setattr(session, "run", run)
    task = asyncio.create_task(embedder.embed(["rain " * 400] * 100))
    await asyncio.to_thread(entered.wait)
    task.cancel()
    await asyncio.wait([task])
    leave.set()
    await embedder.embed("Next.")
    assert len(runs) == 2


@pytest.mark.parametrize("module", ["onnxruntime", "tokenizers", "huggingface_hub"])
async def test_the_default_embedder_asks_for_the_memory_extra(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[memory\]"):
        await Memory(":memory:").save("A note.")
