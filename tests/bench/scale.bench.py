"""What the collector's one thread can take: recorded rings, replayed for 64 and 256 CPUs."""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import harness

SERVICE = ["/usr/bin/python3", str(harness.WORKLOADS / "stacks" / "busy.py"), "2"]
WARM_UP, WINDOW = 2, 4  # seconds
SERVICE_FREQUENCY = 99
STARTS_FOR_EACH_CPU = 2  # programs a second
# These keep the thread about half busy, from which its saturation is worked out.
HIGH_RATES = {"flat": 4_000_000, "dwarf": 100_000}
HIGH_START_RATE = 20_000


@dataclass
class Replay:
    collector: float  # the share of a core that its thread takes
    whole: float  # the same with the other threads and the sandbox
    samples: float  # a second
    starts: float  # a second
    lost: int
    named: float  # the share of the stored samples that have a function
    written: float  # bytes a second


def replay(stacks: str, cpus: int, frequency: int, starts: int) -> Replay:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        profile = Path(folder) / "samples" / "current"
        profile.mkdir(parents=True)
        command = [
            harness.BUILD / "tests" / "replay-rings",
            profile,
            stacks,
            cpus,
            frequency,
            starts,
        ]
        child = subprocess.Popen(
            [*map(str, command), *SERVICE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert child.stdout and child.stdout.readline()
        time.sleep(WARM_UP)

        def totals() -> list[float]:
            tasks = harness.tasks(harness.family(child.pid))
            ours = [task for task in tasks if (task / "comm").read_text() != "replay\n"]
            seconds = [int((task / "schedstat").read_text().split()[0]) / 1e9 for task in ours]
            return [seconds[0], sum(seconds), sum(f.stat().st_size for f in profile.iterdir())]

        before = totals()
        time.sleep(WINDOW)
        collector, whole, written = (
            (b - a) / WINDOW for a, b in zip(before, totals(), strict=True)
        )
        samples, started, lost = child.communicate()[0].split()
        named = named_share(folder) if frequency == SERVICE_FREQUENCY else 0
    return Replay(collector, whole, float(samples), float(started), int(lost), named, written)


def named_share(session: str) -> float:
    report = ["opreport", "--session-dir", session, "--format=json", "-l"]
    totals = json.loads(subprocess.check_output(report, stderr=subprocess.DEVNULL))
    rows = [row for row in totals["rows"] if row["symbol"] != row["image"]]
    return sum(row["samples"] for row in rows) / totals["samples"]


def main() -> None:
    for cpus in 64, 256:
        starts = STARTS_FOR_EACH_CPU * cpus
        service = replay("dwarf", cpus, SERVICE_FREQUENCY, starts)
        harness.heading(f"{cpus} busy CPUs, replayed, with {starts} new programs a second")
        harness.figure(
            "99 Hz with stacks: the thread, % of a core", 100 * service.collector, at_most=50
        )
        harness.figure("  with all threads and the sandbox", 100 * service.whole, at_most=50)
        harness.figure("  samples lost", service.lost, at_most=0)
        harness.figure("  samples with a function's name, %", 100 * service.named)
        harness.figure("  MB written in an hour", service.written * 3600 / 1e6)
        for stacks, rate in HIGH_RATES.items():
            fast = replay(stacks, cpus, rate // cpus, starts)
            counted = fast.samples - fast.lost / (WARM_UP + WINDOW)
            harness.figure(f"saturation, {stacks}: samples a second", counted / fast.collector)
    starting = replay("dwarf", 256, 0, HIGH_START_RATE)
    harness.figure(
        "saturation, no samples: programs a second", starting.starts / starting.collector
    )


main()
