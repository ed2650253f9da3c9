"""Prints the nanoseconds from the fault of a child with argv[1] threads until it has been reaped.

The failing thread has more values than segtrace copies.
"""

import ctypes
import functools
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

FRAMES = 40
NAMES = [f"value_{number}" for number in range(64)]

fault_time = ctypes.c_int64.from_buffer(mmap.mmap(-1, mmap.PAGESIZE))


def fault() -> None:
    fault_time.value = time.monotonic_ns()
    ctypes.string_at(0)


def call_amid_values(callee: Callable[[], None], depth: int) -> Callable[[], None]:
    """Each has a name of its own, because a report folds a recursion."""
    lines = [f"def level_{depth}():"]
    lines += [f"    {name} = [str(depth) * 9, depth + 0.5, {{'{name}': depth}}]" for name in NAMES]
    lines += ["    callee()"]
    scope: dict[str, Any] = {"callee": callee, "depth": depth}
    exec(compile("\n".join(lines), "levels.py", "exec"), scope)
    level: Callable[[], None] = scope[f"level_{depth}"]
    return level


def main() -> None:
    child = os.fork()
    if child == 0:
        for _ in range(1, int(sys.argv[1])):
            threading.Thread(target=threading.Event().wait).start()
        time.sleep(0.5)
        functools.reduce(call_amid_values, range(FRAMES), fault)()
    os.waitpid(child, 0)
    print(time.monotonic_ns() - fault_time.value)


main()
