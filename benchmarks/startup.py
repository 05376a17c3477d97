"""Wall time to import Kernlet, and to print the command's help. Each is the lowest of 21 starts."""

import os
import subprocess
import sys
import time

MOST_IMPORT_MS = 60
MOST_HELP_MS = 150


def milliseconds(arguments):
    compiled = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as when it is installed
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=compiled)
    return (time.perf_counter() - start) * 1e3


def main():
    jobs = [
        ["-c", "import asyncio"],
        ["-c", "import asyncio, kernlet"],
        ["-m", "kernlet", "--help"],
    ]
    turns = [[milliseconds(job) for job in jobs] for _ in range(21)]
    bare, imported, help = map(min, zip(*turns, strict=True))
    added = imported - bare
    print(f"Python with asyncio takes {bare:.0f} ms, and `import kernlet` adds {added:.0f} ms.")
    print(f"`kernlet --help` takes {help:.0f} ms.")
    return added > MOST_IMPORT_MS or help > MOST_HELP_MS


if __name__ == "__main__":
    sys.exit(main())
