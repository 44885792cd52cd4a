"""What the benchmarks share: measuring a command, and printing a figure beside its peer."""

# packages: python3 time

import ctypes
import os
import platform
import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OP_BUILD", SOURCE / "build"))
WORKLOADS = SOURCE / "tests" / "workloads"
TOOLS = Path(
    os.environ.get("OP_TOOLS")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oprofiled"
)
SERVICE_FLAGS = ["--frequency", "99", "--callgraph", "--thin-after", "1d", "--max-size", "3G"]
os.environ["PATH"] = f"{BUILD / 'bin'}:{os.environ['PATH']}"


@dataclass
class Cost:
    wall: float  # seconds
    cpu: float  # seconds, with the children that it waited for
    memory: float  # peak resident MB


def measure(command, **options):
    """Runs a command to its end. Its output is discarded unless `options` redirect it."""
    options.setdefault("stdout", subprocess.DEVNULL)
    # A child of Python starts with Python's resident size as its peak; a child of time does not.
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.monotonic()
        child = subprocess.Popen(["time", "-f%M", "-o", peak.name, *map(str, command)], **options)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.monotonic() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        return Cost(wall, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024)


@contextmanager
def running(*commands, gently=False):
    """Yields the commands' pids. At the end they are killed, or else `gently` asked to end."""
    children = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    try:
        time.sleep(0.3)
        yield [child.pid for child in children]
    finally:
        for child in children:
            child.send_signal(signal.SIGTERM if gently else signal.SIGKILL)
            child.wait()


def tasks(pids):
    return [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]


def family(pid):
    children = [int(n) for task in tasks([pid]) for n in (task / "children").read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def cpu_seconds(pids):
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks(pids)) / 1e9


def bpf_totals(pid, *keys):
    """Adds up what the kernel says of the process's BPF programs and maps."""
    texts = []
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):  # the recorder has just closed it
            texts.append(path.read_text())
    objects = {re.search(r"(prog|map)_id:.*", text)[0]: text for text in texts if "memlock" in text}
    return [
        sum(int(n) for text in objects.values() for n in re.findall(rf"{key}:\s*(\d+)", text))
        for key in keys
    ]


@contextmanager
def bpf_statistics():
    """The kernel times BPF programs for as long as this descriptor is open."""
    sys_bpf, enable_stats = {"x86_64": 321, "aarch64": 280}[platform.machine()], 32
    fd = ctypes.CDLL(None).syscall(sys_bpf, enable_stats, ctypes.create_string_buffer(4), 4)
    try:
        yield
    finally:
        os.close(fd)


def recorder_seconds(pid):
    """The CPU time of a recorder, of its children and, under bpf_statistics(), of its programs."""
    return cpu_seconds(family(pid)) + bpf_totals(pid, "run_time_ns")[0] / 1e9


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def heading(title):
    print(f"\n{title}\n{'':44}{'ours':>12}{'peer':>12}{'ratio':>8}  goal", flush=True)


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figure(name, ours, peer=None, ratio=None, at_most=None, at_least=None):
    """Prints one row. The goal is a `ratio` to the peer, or an absolute bound. A miss is marked."""
    row = f"  {name:42}{_number(ours):>12}"
    row += f"{_number(peer):>12}{ours / peer:>7.2f}x" if peer else " " * 20
    if ratio is not None:
        row += f"  <= {ratio}x" + ("" if ours <= ratio * peer else "  MISSED")
    if at_most is not None:
        row += f"  <= {_number(at_most)}" + ("" if ours <= at_most else "  MISSED")
    if at_least is not None:
        row += f"  >= {_number(at_least)}" + ("" if ours >= at_least else "  MISSED")
    print(row.rstrip(), flush=True)
