"""What the service costs a machine that does nothing else, beside `perf record -z`."""

# packages: linux-perf:perf

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import harness

SECONDS = float(os.environ.get("OP_BENCH_SECONDS", 30))  # one round of the daemon's upkeep
WARM_UP = 10


def field(path: Path, name: str) -> int:
    return int(path.read_text().split(f"\n{name}:")[1].split()[0])


def totals(pid: int) -> list[float]:
    """Returns the CPU seconds, wake-ups and bytes for the disk of a process and its children."""
    members = harness.family(pid)
    return [
        harness.recorder_seconds(pid),
        sum(field(task / "status", "voluntary_ctxt_switches") for task in harness.tasks(members)),
        sum(field(Path(f"/proc/{member}/io"), "write_bytes") for member in members),
    ]


def recent_samples(session: str) -> int:
    report = ["opreport", "--session-dir", session, "--format=json", f"--since=-{SECONDS:g}s"]
    output = subprocess.run(report, capture_output=True, check=False).stdout
    return int(json.loads(output)["samples"]) if output else 0


# /tmp may be in memory, where no write would count.
with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, harness.bpf_statistics():
    daemon = [
        "oprofiled",
        "--foreground",
        "--session-dir",
        f"{folder}/session",
        *harness.SERVICE_FLAGS,
    ]
    perf = ["perf", "record", "-qaz", "-F99", "--call-graph=dwarf", "-o", f"{folder}/perf.data"]
    with harness.running(daemon, perf) as recorders:
        # This program is sampled too. The one reading of its symbols belongs to the warm-up.
        for _ in range(100):
            totals(recorders[0])
        time.sleep(WARM_UP)
        before = [totals(pid) for pid in recorders]
        time.sleep(SECONDS)
        ours, its = (
            [(end - start) / SECONDS for start, end in zip(first, totals(pid), strict=True)]
            for first, pid in zip(before, recorders, strict=True)
        )
        samples = recent_samples(f"{folder}/session")

harness.heading("An idle machine, at 99 Hz with stacks")
harness.figure("CPU, % of a core", 100 * ours[0], 100 * its[0], at_most=0.03)
harness.figure("wake-ups a second", ours[1], its[1], at_most=1)
harness.figure("MB written in an hour", ours[2] * 3600 / 1e6, its[2] * 3600 / 1e6)
harness.figure("samples a second", samples / SECONDS)
