"""Wall time to import Kernlet, and to print the command's help. Each is the lowest of 21 starts."""

import os
import subprocess
import sys
import time

MOST_IMPORT_MS = 60
MOST_HELP_MS = 150


def milliseconds(*arguments):
    compiled = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as when it is installed
    times = []
    for _ in range(21):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=compiled)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def main():
    bare = milliseconds("-c", "import asyncio")
    added = milliseconds("-c", "import asyncio, kernlet") - bare
    help = milliseconds("-m", "kernlet", "--help")
    print(f"Python with asyncio takes {bare:.0f} ms, and `import kernlet` adds {added:.0f} ms.")
    print(f"`kernlet --help` takes {help:.0f} ms.")
    return added > MOST_IMPORT_MS or help > MOST_HELP_MS


if __name__ == "__main__":
    sys.exit(main())
