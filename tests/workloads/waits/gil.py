"""One thread holds the GIL in a single long call, and another waits for it.

It prints for how many seconds the second was held up. With "stuck", it deadlocks on a lock.
"""

import _thread
import sys
import time


def hog():
    time.sleep(0.05)
    sum(range(int(sys.argv[1])))


def answer():
    time.sleep(0.001)


def serve():
    longest = 0.0
    while longest < 0.2:
        before = time.monotonic()
        answer()
        longest = max(longest, time.monotonic() - before)
    print(longest)


def take_twice(lock):
    lock.acquire()
    print("stuck", flush=True)
    lock.acquire()


if sys.argv[1] == "stuck":
    take_twice(_thread.allocate_lock())
time.sleep(0.3)
_thread.start_new_thread(hog, ())
serve()
