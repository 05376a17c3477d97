"""A forked child shares nothing with its parent that either would miss."""

import os
import signal

import pytest

from kernlet import run_sync
from kernlet.assistants import Assistant, Threads
from kernlet.testing import ScriptedChat

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")

START = """
import asyncio, os, signal, sys, threading, time
from kernlet import FunctionCall, Kernel, run_sync
from kernlet.assistants import Assistant
from kernlet.testing import ScriptedChat
"""


def test_a_child_that_outlives_its_parent_loses_no_commit(program, store):
    code = """
assistant = Assistant(ScriptedChat(*["ok"] * 9), store=sys.argv[1])
run_sync(assistant.send("t", "parent"))
parent, (wait, tell) = os.getpid(), os.pipe()
if os.fork():
    os.read(wait, 1)
    sys.exit()
run_sync(assistant.send("t", "child"))
os.write(tell, b".")
while os.getppid() == parent:
    time.sleep(0.01)
run_sync(assistant.send("t", "orphan"))
os._exit(0)
"""
    program("-c", START + code, store)
    history = run_sync(Threads(store).read("t")).history
    assert [message.text for message in history[::2]] == ["parent", "child", "orphan"]


def test_forks_in_the_midst_of_writes_hang_nothing(program, store):
    code = """
assistant = Assistant(ScriptedChat(*["ok"] * 10_000), store=sys.argv[1])
going = True
def write(name):
    while going:
        run_sync(assistant.send(name, "Hi"))
        run_sync(assistant.threads.delete(name))
run_sync(assistant.send("first", "Hi"))
writers = [threading.Thread(target=write, args=[f"busy{n}"]) for n in range(3)]
for writer in writers:
    writer.start()
for n in range(8):
    if not (child := os.fork()):
        signal.alarm(30)
        run_sync(assistant.send("children", str(n)))
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        break
going = False
"""
    done = program("-c", START + code, store)
    assert done.returncode == 0, done.stderr
    assert len(run_sync(Threads(store).read("children")).history) == 16


def test_a_child_does_not_keep_a_dead_writers_lock(program, store):
    code = """
def work():
    if child := os.fork():
        print(child, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    os.close(1), os.close(2)
    time.sleep(60)
    os._exit(0)
chat = ScriptedChat(FunctionCall("functions.work"))
run_sync(Assistant(chat, plugins=[work], store=sys.argv[1]).send("t", "Go."))
"""
    child = int(program("-c", START + code, store).stdout)
    try:
        assert (
            run_sync(Assistant(ScriptedChat("ok"), store=store, wait=10).resume("t")).text == "ok"
        )
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.model
def test_an_embedded_model_that_was_loaded_before_the_fork_works_in_the_child(program):
    code = """
from kernlet.connectors import LocalEmbedding
model, texts = LocalEmbedding(), ["A fox."] * 300
before = run_sync(model.embed(texts)).vectors[0]
if not (child := os.fork()):
    signal.alarm(60)
    print(list(run_sync(model.embed(texts)).vectors[0]) == list(before))
    sys.exit()
print(os.waitpid(child, 0)[1])
"""
    assert program("-c", START + code).stdout.split() == ["True", "0"]
