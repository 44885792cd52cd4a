"""calls.py LIBRARY FIFO: after a line in FIFO, two threads call the library's ask() in turn."""

import ctypes
import sys
import threading
import time

ask = ctypes.CDLL(sys.argv[1]).ask


def often():
    for _ in range(60):
        ask()
        time.sleep(0.001)


def seldom():
    for _ in range(20):
        ask()
        time.sleep(0.003)


with open(sys.argv[2]) as fifo:
    fifo.readline()
thread = threading.Thread(target=seldom)
thread.start()
often()
thread.join()
