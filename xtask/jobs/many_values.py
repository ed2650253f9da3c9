"""Prints the nanoseconds from the fault of a child with argv[1] threads until it has been reaped.

The failing thread has more values than segtrace copies.
"""

import ctypes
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


def make_descend() -> Callable[[int], None]:
    lines = ["def descend(depth):"]
    lines += [f"    {name} = [str(depth) * 9, depth + 0.5, {{'{name}': depth}}]" for name in NAMES]
    lines += ["    descend(depth - 1) if depth else fault()"]
    scope: dict[str, Any] = {"fault": fault}
    exec(compile("\n".join(lines), "descend.py", "exec"), scope)
    descend: Callable[[int], None] = scope["descend"]
    return descend


def main() -> None:
    child = os.fork()
    if child == 0:
        for _ in range(1, int(sys.argv[1])):
            threading.Thread(target=threading.Event().wait).start()
        time.sleep(0.5)
        make_descend()(FRAMES)
    os.waitpid(child, 0)
    print(time.monotonic_ns() - fault_time.value)


main()
