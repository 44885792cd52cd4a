"""Spends its CPU time in stacks that are known in advance: known.py SCENARIO SECONDS.

Each function has only the callers that its scenario gives it, and the tests find lines by the
comments that end them.
"""

import asyncio
import functools
import os
import sys
import threading
import time


def burn(rounds=20000):
    total = 0
    for number in range(rounds):  # burn's loop
        total += number * number  # burn's body
    return total


def repeat(work, seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        work()


# Their lengths vary, or a pair of them could keep step with the sampling period.
def heavy():
    burn(22500 + time.monotonic_ns() % 15001)  # heavy's call


def light():
    burn(7500 + time.monotonic_ns() % 5001)


def shares():
    heavy()
    light()


def key(_):
    return burn(2000)


def reducer(_, items):
    return sorted(items, key=key)


def through_c():
    functools.reduce(reducer, [[3, 1, 2]] * 4, None)


def inner_generator():
    for _ in range(4):
        yield burn(5000)


def outer_generator():
    yield from inner_generator()


def generators():
    sum(outer_generator())


async def inner_coroutine():
    await asyncio.sleep(0)
    burn(200000)


async def outer_coroutine():
    await inner_coroutine()


def coroutines():
    asyncio.run(outer_coroutine())


class Größe:
    def __init__(self):
        self.计算()

    def 计算(self):
        burn(2000)


def methods():
    for _ in range(10):
        Größe()


def descend(depth):
    return descend(depth - 1) if depth > 1 else burn()


def deep():
    descend(100)


def thirty_deep():
    """With <module>, run_scenarios and repeat, it makes 30 frames of different functions."""
    LEVELS["level_25"]()


LEVELS = {"level_0": burn}
for level in range(1, 26):
    exec(f"def level_{level}(): level_{level - 1}()", LEVELS)


def in_kernel():
    os.urandom(1 << 20)


def first_leaf(value):
    return value


def second_leaf(value):
    return value


def first_caller(value):
    return first_leaf(value)


def second_caller(value):
    return max([value], key=second_leaf)


def yielder():
    yield from map(first_caller, range(3))


def brief_calls():
    """Nearly all of its time goes into entering and leaving frames."""
    for _ in range(1000):
        for value in map(second_caller, yielder()):
            first_caller(value)


def in_first_thread():
    burn()


def in_second_thread():
    burn()


def threads(seconds):
    started = [
        threading.Thread(target=repeat, args=(work, seconds / 2))
        for work in (in_first_thread, in_second_thread)
    ]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()


def in_child():
    burn()


def forks(seconds):
    if not os.fork():
        repeat(in_child, seconds)
        os._exit(0)
    os.wait()


# Their lengths vary for the same reason as those of heavy and light.
def even():
    burn(2500 + time.monotonic_ns() % 4999)


def odd():
    burn(2500 + time.monotonic_ns() % 4999)


def churn(seconds):
    """Each function is freed before the next is made, which then gets its addresses."""
    end = time.thread_time() + seconds
    number = 0
    while time.thread_time() < end:
        number += 1
        parity = "odd" if number % 2 else "even"
        name = f"made_{number:06}_{parity:_>4}"
        scope = {"callee": globals()[parity]}
        exec(compile(f"def {name}():\n    callee()\n", "<made>", "exec"), scope)
        scope[name]()
        scope.clear()


def run_scenarios():
    seconds = float(sys.argv[2])
    for name in sys.argv[1].split(","):
        scenario = globals()[name]
        if scenario in (threads, forks, churn):
            scenario(seconds)
        else:
            repeat(scenario, seconds)


run_scenarios()
