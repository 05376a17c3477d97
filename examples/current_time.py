"""The model calls a function by itself. Usage: current_time.py [MODEL]"""

import sys

from kernlet import FunctionCallBehavior, Kernel, PromptExecutionSettings, run_sync
from kernlet.plugins import TimePlugin

model = sys.argv[1] if len(sys.argv) > 1 else "local:"
kernel = Kernel.builder().with_service(model).with_plugin(TimePlugin(), "time").build()
settings = PromptExecutionSettings(function_call_behavior=FunctionCallBehavior.auto())
print(run_sync(kernel.invoke_prompt("What is the current time?", settings=settings)))
