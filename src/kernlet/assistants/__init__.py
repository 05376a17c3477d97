"""Assistants, whose conversations are stored and survive a crash."""

from kernlet.assistants.assistant import Assistant
from kernlet.assistants.threads import Thread, ThreadBusy, ThreadInfo, ThreadLost, Threads

__all__ = ["Assistant", "Thread", "ThreadBusy", "ThreadInfo", "ThreadLost", "Threads"]
