"""Times a function of one request. Feast's environment runs this too, so it imports no library."""

import time
from collections.abc import Callable

Call = Callable[[int], object]


def back_to_back(call: Call, count: int) -> float:
    """Calls a second."""
    start = time.perf_counter()
    for number in range(count):
        call(number)
    return count / (time.perf_counter() - start)


def on_schedule(call: Call, count: int, rate: float) -> tuple[list[float], list]:
    """The seconds from when each call was due until it returned, and what it returned."""
    start, seconds, answers = time.perf_counter(), [], []
    for number in range(count):
        due = start + number / rate
        time.sleep(max(due - time.perf_counter(), 0))
        answers.append(call(number))
        seconds.append(time.perf_counter() - due)
    return seconds, answers
