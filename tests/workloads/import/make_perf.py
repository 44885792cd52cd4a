"""make_perf.py KIND PROGRAM: writes a perf.data stream that this machine's perf cannot record.

PROGRAM is not position-independent, and has the functions main, run and spin.
"""

import os
import struct
import subprocess
import sys

IP, TID, TIME, CALLCHAIN, ID, PERIOD, BRANCHES = 1, 2, 4, 0x20, 0x40, 0x100, 0x800
KERNEL, USER, DEFERRED = 2**64 - 128, 2**64 - 512, 2**64 - 640
TASK = 77 << 32 | 77
kind, program = sys.argv[1:]


def addresses(text):
    return {line.split()[2]: int(line.split()[0], 16) for line in text if len(line.split()) == 3}


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def padded(text):
    return text.encode().ljust(len(text) // 8 * 8 + 8, b"\0")


def record(number, body, in_kernel=False):
    return struct.pack("<IHH", number, 1 if in_kernel else 2, 8 + len(body)) + body


def event(identity, source, config, fields=0, branch_type=0):
    head = struct.pack(
        "<IIQQQQQ", source, 96, config, 1000, IP | TID | TIME | ID | PERIOD | fields, 0, 1 << 18
    )
    return record(64, head + words(0, 0, 0, branch_type, 0, 0, identity))


def trailer(time):
    return words(TASK, time, 1)


def sample(time, address, *rest, identity=1):
    return record(9, words(address, TASK, time, identity, 1000, *rest), address >= 2**63)


def mapping(task, start, size, offset, path):
    return record(1, words(task, start, size, offset) + padded(path) + trailer(0))


def text_feature(number, text):
    return record(80, words(number) + struct.pack("<I", len(padded(text))) + padded(text))


def unnamed():
    events = [(0, 0), (0, 1), (4, 0x1A8), (0, 0), (2, 321), (9, 5)]
    yield from (event(number, *one) for number, one in enumerate(events, 1))
    yield record(65, words(321) + b"sched:sched_switch".ljust(64, b"\0"))
    yield record(78, words(2, 6) + padded("uncore/reads/"))
    for identity in range(1, 8):
        yield from (sample(10, spin, identity=identity) for _ in range(identity))
    yield record(50, words(0))


def lbr():
    yield event(1, 1, 0, CALLCHAIN | BRANCHES, branch_type=1 << 11) + program_mapping
    calls = [run, spin - 1, 0, main, run - 1, 0]
    yield 3 * sample(10, spin, 0, 2, *calls)
    yield sample(11, spin, 0, 16, *calls[:3] * 16)
    yield 2 * sample(12, 2**64 - 2**20, 2, KERNEL, 2**64 - 2**20, 2, *calls)


def deferred():
    yield event(1, 1, 0, CALLCHAIN) + program_mapping
    yield sample(10, spin, 2, DEFERRED, 5) + sample(11, spin, 2, DEFERRED, 5)
    yield 3 * record(68, b"")
    yield record(22, words(5, 3, spin, run + 1, main + 1) + trailer(12))
    yield sample(13, spin, 2, DEFERRED, 6)


def moved_kernel():
    """The kernel lay 68 KiB lower, and its mapping is named after a function."""
    with open("/proc/kallsyms") as kallsyms:
        symbols = {name: address - 0x11000 for name, address in addresses(kallsyms).items()}
    yield (
        event(1, 1, 0) + text_feature(3, os.uname().nodename) + text_feature(4, os.uname().release)
    )
    yield mapping(
        2**32 - 1, symbols["_stext"], 2**24, symbols["schedule"], "[kernel.kallsyms]schedule"
    )
    yield 2 * sample(10, symbols["vfs_read"] + 8)


functions = addresses(subprocess.check_output(["nm", program], text=True).splitlines())
main, run, spin = (functions[name] + 1 for name in ("main", "run", "spin"))
status = os.stat(program)
file_id = words(os.minor(status.st_dev) << 32 | os.major(status.st_dev), status.st_ino, 0, 0)
program_mapping = record(
    10, words(TASK, 0x400000, 0x10000, 0) + file_id + padded(program) + trailer(0)
)
sys.stdout.buffer.write(b"PERFILE2" + words(16) + b"".join(globals()[kind]()))
