"""The pipe: lines a second until a dump confirms them, and what a million ranges cost."""

# packages: linux-perf:perf

import json
import os
import random
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import harness

BASE = 0x2C0DE0000000
MILLION = 1_000_000
MEMORY_GOAL = 80  # MB


class Daemon:
    def __init__(self, session):
        self.session = session
        self.pid = int((session / "lock").read_text())

    def control(self, *flags):
        command = ["opcontrol", "--session-dir", self.session, *flags]
        return subprocess.check_output(command, env={**os.environ, "HOME": str(self.session)})

    def status(self):
        return json.loads(self.control("--status", "--format=json"))

    def cpu(self, thread="*"):
        files = Path(f"/proc/{self.pid}/task").glob(f"{thread}/schedstat")
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    def memory(self, field):
        text = Path(f"/proc/{self.pid}/status").read_text()
        return int(text.split(f"{field}:")[1].split()[0]) / 1024

    def wait_for_mappings(self, count):
        deadline = time.monotonic() + 60
        while (status := self.status())["mappings"] != count:
            assert time.monotonic() < deadline, status
            self.control("--dump")
            time.sleep(0.1)

    def feed(self, files, write_size):
        """One writer for each file. Returns the seconds until the dump, and the daemon's CPU."""
        start, cpu = time.monotonic(), self.cpu()
        pipe = self.session / "oprofiled.ipc"
        writers = [
            subprocess.Popen(["dd", f"if={file}", f"of={pipe}", f"bs={write_size}", "status=none"])
            for file in files
        ]
        assert not any(writer.wait() for writer in writers)
        self.control("--dump")
        return time.monotonic() - start, self.cpu() - cpu


@contextmanager
def running(folder):
    session = Path(tempfile.mkdtemp(dir=folder))
    # Not detached: a session of its own would be scheduled apart from the writers.
    process = subprocess.Popen(["oprofiled", "--foreground", "--session-dir", session])
    while not (session / "oprofiled.status").exists():
        assert process.poll() is None
        time.sleep(0.01)
    daemon = Daemon(session)
    try:
        yield daemon
        status = daemon.status()
        assert status["commands_rejected"] == status["mappings_refused"] == 0, status
    finally:
        process.terminate()
        process.wait()


def write_lines(path, slots):
    """Lines of 64 bytes, so that each write of 4,096 holds whole ones."""
    with path.open("w") as file:
        for slot in slots:
            start = BASE + 256 * slot
            file.write(
                f"add_mapping f{slot} {start:#x} {start + 200:#x} pid={os.getpid()}".ljust(63)
            )
            file.write("\n")
    return path


def throughput(folder, name, files, write_size, goal=MILLION):
    runs = []
    for _ in range(3):
        with running(folder) as daemon:
            runs.append((*daemon.feed(files, write_size), daemon.memory("VmHWM")))
            assert daemon.status()["commands_accepted"] == MILLION
    wall, cpu, _ = min(runs)
    harness.figure(f"{name}: lines a second", MILLION / wall, at_least=goal)
    harness.figure("  daemon's CPU, ns a line", cpu * 1e9 / MILLION)
    harness.figure("  peak memory, MB", max(memory for *_, memory in runs), at_most=MEMORY_GOAL)


def perf_map(folder, name, spelling, goal=None):
    """The map grows while the daemon follows it."""
    with running(folder) as daemon, harness.running(["sleep", "600"]) as (pid,):
        path = Path(f"/tmp/perf-{pid}.map")
        try:
            with path.open("w") as file:
                for slot in range(MILLION):
                    file.write(f"{BASE + 256 * slot:x} c8 {spelling.format(slot)}\n")
            daemon.wait_for_mappings(MILLION)
        finally:
            path.unlink()
        harness.figure(name, daemon.memory("VmHWM"), at_most=goal)


def reuse(folder, ordered, shuffled):
    """Names that are replaced or removed must leave their memory to the next ones."""
    removal = folder / "removal"
    removal.write_text(f"remove_mapping {BASE:#x} {BASE + 256 * MILLION:#x} pid={os.getpid()}\n")
    with running(folder) as daemon:
        daemon.feed([ordered], "128k")
        harness.figure("a million names", daemon.memory("VmRSS"))
        daemon.feed([shuffled], "128k")
        harness.figure("each replaced, in random order", daemon.memory("VmRSS"))
        daemon.feed([removal], "128k")
        daemon.wait_for_mappings(0)
        harness.figure("all removed", daemon.memory("VmRSS"))
        daemon.feed([shuffled], "128k")
        harness.figure("all added again", daemon.memory("VmRSS"))
        harness.figure("the peak", daemon.memory("VmHWM"))


def cost_of_changes(folder, size):
    """The collector thread's ns for each lookup and replacement, in random order."""
    changes = 90_000
    table = write_lines(folder / "table", range(size))
    updates = write_lines(folder / "updates", random.choices(range(size), k=changes))
    with running(folder) as daemon:
        daemon.feed([table], "128k")
        before = daemon.cpu(daemon.pid)
        daemon.feed([updates], "128k")
        return (daemon.cpu(daemon.pid) - before) * 1e9 / changes


def start_up(folder):
    """What profiling a command adds to its run, at both ends."""
    ours = ["operf", "-d", folder / "operf", "true"]
    peer = ["perf", "record", "-q", "-o", folder / "perf.data", "true"]
    harness.heading("Profiling a command that does nothing, against perf record")
    harness.figure(
        "milliseconds",
        *(
            min(harness.measure(command, stderr=subprocess.DEVNULL).wall for _ in range(3)) * 1000
            for command in (ours, peer)
        ),
    )


def main():
    random.seed(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        harness.heading("The pipe: a million add_mapping lines, until a dump confirms them")
        ordered = write_lines(folder / "ordered", range(MILLION))
        throughput(folder, "one writer, rising", [ordered], "128k")
        quarters = [write_lines(folder / f"part{i}", range(i, MILLION, 4)) for i in range(4)]
        throughput(folder, "four writers", quarters, 4096)
        shuffled = write_lines(folder / "shuffled", random.sample(range(MILLION), MILLION))
        throughput(folder, "random addresses", [shuffled], "128k", goal=1_200_000)

        harness.heading("A million names in a perf map: the daemon's peak memory, MB")
        perf_map(folder, "names of 7 characters", "f{}", MEMORY_GOAL)
        perf_map(
            folder, "names of 50 characters", "void com.example.shop.Basket{:06}::add(int, long)"
        )

        harness.heading("The daemon's memory as names come and go, MB")
        reuse(folder, ordered, shuffled)

        harness.heading("A table of a million ranges, against one of 10,000 as the peer")
        harness.figure(
            "ns to find and replace a range",
            cost_of_changes(folder, MILLION),
            cost_of_changes(folder, 10_000),
        )
        start_up(folder)


if os.geteuid() == 0:
    main()
else:
    print("pipe: skipped, needs root")
