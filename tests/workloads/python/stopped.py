"""Stops itself in a known stack, for save_process. Give it on stdin, so that it has no path."""

import os
import signal


def stop(_):
    os.kill(os.getpid(), signal.SIGSTOP)


def größe():
    yield sorted([0], key=stop)


class Maker:
    def 计算(self):
        return next(größe())


# fmt: off
def far():
    return [
        1,
        Maker().计算(),
    ]
# fmt: on


far()
