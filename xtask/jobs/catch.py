"""Prints the nanoseconds that a million exceptions take to be raised and caught, at their fastest.

Then it raises one more.
"""

import time

BATCHES = 100
CALLS = 10_000


def load(index: int) -> None:
    raise KeyError(index)


def time_batch() -> int:
    start = time.monotonic_ns()
    for index in range(CALLS):
        try:
            load(index)
        except KeyError:
            pass
    return time.monotonic_ns() - start


time.sleep(1)
print(BATCHES * min(time_batch() for _ in range(BATCHES)), flush=True)
load(0)
