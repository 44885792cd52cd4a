"""What recording costs, beside `perf record -z`: two busy Python processes, system-wide."""

# packages: linux-perf:perf

import json
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from harness import figure, heading, measure

SECONDS = float(os.environ.get("OP_BENCH_SECONDS", 12))
WARM_UP = 2
RATE = 10_000
ROUNDS = 3

# Prints how many rounds it has done, and its CPU time, whenever it gets SIGUSR1.
BUSY = """
import json, re, signal, time
rounds = 0
signal.signal(signal.SIGUSR1, lambda *_: print(rounds, time.process_time(), flush=True))
print(flush=True)
while True:
    text = json.dumps({str(i): [i * 1.5, "x" * (i % 9)] for i in range(200)})
    sorted(re.findall(r"\\d+", text), key=int)
    sum(len(k) + v[0] for k, v in json.loads(text).items())
    rounds += 1
"""


@contextmanager
def workload():
    """Yields a function that gives the rounds done so far and the CPU time that they took."""
    command = ["/usr/bin/python3", "-c", BUSY]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]

    def progress():
        for child in children:
            child.send_signal(signal.SIGUSR1)
        answers = [child.stdout.readline().split() for child in children]
        return [sum(float(answer[i]) for answer in answers) for i in (0, 1)]

    try:
        for child in children:
            child.stdout.readline()
        yield progress
    finally:
        for child in children:
            child.kill()
            child.wait()


def family(pid):
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    children = [int(c) for task in tasks for c in (task / "children").read_text().split()]
    return [pid, *children]


def cpu_seconds(pid):
    files = [f for p in family(pid) for f in Path(f"/proc/{p}/task").glob("*/schedstat")]
    return sum(int(f.read_text().split()[0]) for f in files) / 1e9


def resident_mb(pid):
    texts = [Path(f"/proc/{p}/status").read_text() for p in family(pid)]
    return sum(int(re.search(r"VmHWM:\s+(\d+)", text)[1]) for text in texts) / 1024


def round_time(progress, seconds):
    rounds, cpu = progress()
    time.sleep(seconds)
    later_rounds, later_cpu = progress()
    return (later_cpu - cpu) / (later_rounds - rounds)


def usual_pause():
    """The median gap in a loop that reads the clock. Nearly all gaps are the kernel's samples."""
    gaps, last = [], time.perf_counter_ns()
    while len(gaps) < 1000:
        now = time.perf_counter_ns()
        if now - last > 1500:
            gaps.append(now - last)
        last = now
    return statistics.median(gaps) / 1000


def record(command, progress, seconds):
    start = time.monotonic()
    recorder = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # This program is sampled too. The one reading of its symbols belongs to the warm-up.
    time.sleep(WARM_UP / 4)
    pause = usual_pause()
    for _ in range(50):
        cpu_seconds(recorder.pid)
    time.sleep(WARM_UP * 3 / 4)
    warm, warm_at = cpu_seconds(recorder.pid), time.monotonic()
    per_round = round_time(progress, seconds - WARM_UP)
    steady, end = cpu_seconds(recorder.pid) - warm, time.monotonic()
    memory = resident_mb(recorder.pid)
    recorder.send_signal(signal.SIGINT)
    _, _, usage = os.wait4(recorder.pid, 0)
    recorder.returncode = 0
    return {
        "steady": steady * (end - start) / (end - warm_at),  # as if it had lasted the whole run
        "cpu": usage.ru_utime + usage.ru_stime,
        "memory": memory,
        "round": per_round,
        "pause": pause,
    }


def ours(folder, progress, rate, seconds):
    session = ["--session-dir", str(folder)]
    run = record(
        ["oprofiled", "--foreground", "--frequency", str(rate), *session], progress, seconds
    )
    run["cpu"] += measure(["opreport", "-l", *session], stderr=subprocess.DEVNULL).cpu
    report = subprocess.run(
        ["opreport", "--format=json", *session], capture_output=True, check=True
    )
    totals = json.loads(report.stdout)
    run["bytes"] = sum(f.stat().st_size for f in (folder / "samples" / "current").iterdir())
    return run | {"samples": totals["samples"], "lost": totals["lost"]}


def perf(data, progress):
    command = ["perf", "record", "-z", "-a", "-e", "cpu-clock", "-F", str(RATE), "-o", str(data)]
    run = record(command, progress, SECONDS)
    report = ["perf", "report", "-i", str(data), "--stdio"]
    run["cpu"] += measure(report, stderr=subprocess.DEVNULL).cpu
    stats = subprocess.run([*report, "--stats"], capture_output=True, text=True, check=True).stdout
    samples = int(re.search(r"SAMPLE events:\s+(\d+)", stats)[1])
    return run | {"samples": samples, "bytes": data.stat().st_size}


def main():
    with tempfile.TemporaryDirectory() as name, workload() as progress:
        folder = Path(name)
        idle, our, its = [], [], []
        for i in range(ROUNDS):
            our.append(ours(folder / f"session{i}", progress, RATE, SECONDS))
            idle.append(round_time(progress, 3))
            its.append(perf(folder / "perf.data", progress))
        fast = ours(folder / "fast", progress, 50_000, 5)

    def medians(value):
        return [statistics.median(map(value, runs)) for runs in (our, its)]

    def each(key, scale=1):
        return medians(lambda run: run[key] / run["samples"] * scale)

    heading(f"Recording at {RATE} Hz for {SECONDS:g} s, beside perf record -z; medians of {ROUNDS}")
    figure("steady CPU per sample, ns", *each("steady", 1e9), ratio=0.6)
    figure("CPU with one report, ns per sample", *each("cpu", 1e9), ratio=0.5)
    figure("bytes per sample", *each("bytes"), ratio=0.33)
    figure(
        "peak resident memory, with the loader, MB", *medians(lambda run: run["memory"]), at_most=30
    )
    figure("the kernel's pause for a sample, us", *medians(lambda run: run["pause"]))
    slowdowns = medians(lambda run: 100 * (run["round"] / statistics.median(idle) - 1))
    figure("slowdown of the workload, %", *slowdowns)
    figure("spread of its speed when not profiled, %", 100 * (max(idle) / min(idle) - 1))
    figure(f"lost of {fast['samples']:,} samples at 50 kHz", fast["lost"], at_most=0)


main()
