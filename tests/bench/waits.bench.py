"""What off-cpu on the whole machine costs, beside perf and bpftrace, and how exact it is.

The slowdowns are smaller than this machine's drift, so each is the median over pairs of short runs
that follow each other, one with the recorder and one without.
"""

# packages: bpftrace gcc linux-perf postgresql util-linux

import json
import os
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import harness

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
MOUNT = "mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing"
WITH_TRACEFS = ["unshare", "--mount", "sh", "-c", MOUNT + ' && exec "$@"', "-"]
# perf starts its command once it records, and bpftrace prints once it is attached.
PERF = ["perf", "record", "-q", "-a", "-N", "-B", "-e", "sched:sched_switch", "-g", "-o", "data"]
PERF += ["--", "sh", "-c", "echo ready; exec sleep 60"]
BPFTRACE = ["bpftrace", "-B", "line", harness.WORKLOADS / "waits" / "offcpu.bt"]


@contextmanager
def daemon():
    """Yields the daemon's pid. It samples only inside ours()."""
    subprocess.run(
        ["oprofiled", "--session-dir=all", "--events=off-cpu", "--callgraph"], check=True
    )
    try:
        time.sleep(1.5)  # for the unwind tables of what is running
        control("--stop")
        yield int(Path("all/lock").read_text())
    finally:
        control("--shutdown")


def control(flag):
    subprocess.run(["opcontrol", "--session-dir=all", flag], check=True, **QUIET)


@contextmanager
def ours():
    control("--start")
    yield
    control("--stop")


@contextmanager
def peer(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*WITH_TRACEFS, *command], **pipes) as tracer:
        try:
            next(line for line in tracer.stdout if "ready" in line)
            yield
        finally:
            # bpftrace would take seconds to name its stacks, and perf must end its command.
            tracer.send_signal(signal.SIGKILL if command is BPFTRACE else signal.SIGINT)


def slowdown(cost, recorder, pairs, runs=1):
    """In percent. `cost` measures the time for a unit of work."""
    ratios = []
    before = statistics.median(cost() for _ in range(runs))
    for _ in range(pairs):
        with recorder():
            during = statistics.median(cost() for _ in range(runs))
        after = statistics.median(cost() for _ in range(runs))
        ratios.append(2 * during / (before + after))
        before = after
    return 100 * (statistics.median(ratios) - 1)


def compare(name, cost, pairs, goal):
    own = slowdown(cost, ours, pairs)
    for peer_name, command in ("perf", PERF), ("bpftrace", BPFTRACE):
        other = slowdown(cost, lambda command=command: peer(command), pairs=2, runs=2)
        harness.figure(f"{name}, %; peer: {peer_name}", own, other, at_most=goal)


def pipe_cost(prefix=(), loops=10_000):
    command = [*prefix, "perf", "bench", "-f", "simple", "sched", "pipe", f"-l{loops}"]
    return float(subprocess.check_output(command, text=True).split()[-1])


def one_cpu_pipe_cost():
    """Both tasks share a CPU, so that the switches are all there is and no CPU has to wake."""
    return pipe_cost(["taskset", "-c", str(max(os.sched_getaffinity(0)))], 30_000)


@contextmanager
def pgbench():
    """Yields a function that measures the time for a transaction, over a fifth of a second."""
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    folder = Path("postgres").resolve()
    folder.mkdir()
    shutil.chown(folder, "nobody")

    def command(name, *arguments):
        return [*AS_NOBODY, tools / name, *arguments]

    def run(*words):
        subprocess.run(command(*words), check=True, cwd=folder, **QUIET)

    def cost():
        log.seek(0, os.SEEK_END)
        start = time.monotonic()
        time.sleep(0.2)
        return (time.monotonic() - start) / max(log.read().count(b"\n"), 1)

    run("initdb", "--no-sync", "-D", "data")
    run("pg_ctl", "start", "-w", "-D", "data", "-o", f"-k {folder} -c listen_addresses=")
    try:
        run("pgbench", "-h", folder, "-i", "postgres")
        load = command("pgbench", "-h", folder, "-S", "-c4", "-T600", "-l", "postgres")
        with subprocess.Popen(load, cwd=folder, **QUIET) as client:
            try:
                time.sleep(1)
                with (folder / f"pgbench_log.{client.pid}").open("rb") as log:
                    yield cost
            finally:
                client.kill()
    finally:
        run("pg_ctl", "stop", "-m", "immediate", "-D", "data")


def seconds_by_thread(*specifications):
    report = ["opreport", "--session-dir=own", "--by=tid", "--format=json", *specifications]
    rows = json.loads(subprocess.check_output(report, stderr=subprocess.DEVNULL))["rows"]
    return {int(row["tid"]): row["weight"] / 1e9 for row in rows}


def record(*arguments):
    command = ["operf", "-d", "own", "-g", "--events=wall", "./waiter", *arguments]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def measure_exactness():
    lives = [line.split() for line in record("mixed", "2").splitlines()]
    found = seconds_by_thread()
    error = max(abs(found[int(tid)] / float(life) - 1) for _, tid, life, _ in lives)
    harness.figure("a thread's wall time, worst error, %", 100 * error, at_most=2)
    record("rare")
    found = seconds_by_thread("stack:long_wait", "state:sleep")
    harness.figure("a 1 s wait among 100,000, s", sum(found.values()), at_least=0.99)


def measure_idle_threads(pid):
    with harness.running(["./waiter", "idle", "2000"]), ours():
        time.sleep(2.2)
        family = harness.family(pid)
        before = harness.cpu_seconds(family)
        time.sleep(2)
        used = harness.cpu_seconds(family) - before
    harness.figure("2,000 idle threads, % of a core", 100 * used / 2)


def main():
    source = harness.WORKLOADS / "waits" / "known.c"
    flags = ["-O2", "-fno-optimize-sibling-calls", "-pthread"]
    subprocess.run(["gcc", *flags, source, "-o", "waiter"], check=True)
    harness.heading("Waits")
    measure_exactness()
    with daemon() as pid:
        compare("pipe on one CPU slows", one_cpu_pipe_cost, pairs=15, goal=15)
        harness.figure("pipe on any CPU slows, %", slowdown(pipe_cost, ours, 9), at_most=15)
        with pgbench() as cost:
            compare("pgbench slows", cost, pairs=35, goal=2)
        measure_idle_threads(pid)


if __name__ == "__main__":
    if os.geteuid():
        print("waits: skipped, since BPF needs root")
    else:
        with tempfile.TemporaryDirectory() as work:
            os.chmod(work, 0o755)
            os.chdir(work)
            main()
