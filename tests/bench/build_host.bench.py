"""What the service costs a machine that compiles, runs and deletes programs, beside perf."""

# packages: gcc linux-perf:perf

import json
import os
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

import harness

SECONDS = int(os.environ.get("OP_BENCH_SECONDS", 8))
WARM_UP = 3
ROUNDS = 3


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build(folder: str, jobs: int, seconds: int) -> float:
    """Returns the CPU time that the build took."""
    command = [harness.WORKLOADS / "build_host" / "loop", folder, str(seconds)]
    before = children_seconds()
    for job in [subprocess.Popen(command) for _ in range(jobs)]:
        if job.wait():
            raise subprocess.CalledProcessError(job.returncode, command)
    return children_seconds() - before


def share(recorder: int, folder: str, jobs: int) -> float:
    """Returns the recorder's CPU time in percent of the build's."""
    before = harness.recorder_seconds(recorder)
    built = build(folder, jobs, SECONDS)
    return 100 * (harness.recorder_seconds(recorder) - before) / built


def shares(command: list[str], folder: str, job_counts: list[int]) -> list[float]:
    with harness.running(command, gently=True) as (recorder,):
        build(folder, 1, WARM_UP)
        return [
            statistics.median(share(recorder, folder, jobs) for _ in range(ROUNDS))
            for jobs in job_counts
        ]


def named_share(session: str) -> float:
    """Returns how many samples in the deleted programs' own code have a name, in percent."""
    report = ["opreport", "--session-dir", session, "-l", "--format=json"]
    rows = json.loads(subprocess.check_output(report, stderr=subprocess.DEVNULL))["rows"]
    own = [row for row in rows if Path(row["image"]).name.startswith("program-")]
    named = sum(row["samples"] for row in own if row["symbol"] != row["image"])
    return 100 * named / sum(row["samples"] for row in own)


def main() -> None:
    job_counts = sorted({1, len(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, harness.bpf_statistics():
        session, data = f"{folder}/session", str(Path(folder) / "perf.data")
        daemon = ["oprofiled", "--foreground", "--session-dir", session, *harness.SERVICE_FLAGS]
        perf = ["perf", "record", "-qazNB", "-F99", "--call-graph=dwarf", "-o", data]
        ours, its = shares(daemon, folder, job_counts), shares(perf, folder, job_counts)
        named = named_share(session)
    harness.heading("A build host, at 99 Hz with stacks, beside perf record -z")
    for jobs, our, peer in zip(job_counts, ours, its, strict=True):
        harness.figure(f"CPU, % of the build's; jobs: {jobs}", our, peer, at_most=1.5)
    harness.figure("the deleted programs' samples with a name, %", named, at_least=95)


main()
