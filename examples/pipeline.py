"""Variables flow through a pipeline of functions. No model is needed."""

from datetime import date
from typing import Annotated

from kernlet import Kernel, KernelArguments, kernel_function, run_sync


class Text:
    @kernel_function("AppendDay", description="Append the day to a text.", read_only=True)
    @staticmethod
    def append_day(input: Annotated[str, "The text"], day: Annotated[str, "What to append"]) -> str:
        return input + day

    @kernel_function("Uppercase", description="Convert a text to upper case.", read_only=True)
    def uppercase(self, input: str) -> str:
        return input.upper()


kernel = Kernel.builder().build()
text = kernel.add_plugin(Text(), "text")
variables = KernelArguments("Today is: ", day=date.today().strftime("%A"))
print(run_sync(kernel.run(variables, text["AppendDay"], text["Uppercase"])))
