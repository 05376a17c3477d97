"""Tests of programs that use Kernlet, with no model and no key."""

from kernlet.testing.recorded import RecordedChat, ReplayMismatch
from kernlet.testing.scripted import ScriptedChat, ScriptEnded
from kernlet.testing.switch import RequestForbidden, forbid_real_requests

__all__ = [
    "RecordedChat",
    "ReplayMismatch",
    "RequestForbidden",
    "ScriptEnded",
    "ScriptedChat",
    "forbid_real_requests",
]
