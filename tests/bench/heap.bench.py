"""What libopheap.so costs a program, beside heaptrack, and how near its estimates come.

A cost is the CPU time of the program alone, with the kernel's work for its samples. The recorder
and heaptrack's interpreter run beside it, and are left out. Each is the least of several
interleaved runs. heaptrack gets a shorter run, because it takes so long.
"""

# packages: gcc heaptrack

import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, WORKLOADS, figure, heading

ROUNDS = 3
ACCURACY_RUNS = 50
LIBRARY = BUILD / "lib" / ".libs" / "libopheap.so"
RECORD = ["operf", "-g", "--heap"]


def output_of(command, folder):
    words = list(map(str, command))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(words, cwd=folder, check=True, **options).stdout


def cpu_seconds(command, folder):
    return float(output_of(command, folder).split("cpu seconds:")[1].split()[0])


def show_cost(name, command, count, shorter_count, goal, folder):
    prefixes = ([], ["env", f"LD_PRELOAD={LIBRARY}"], RECORD)
    runs = [[cpu_seconds([*p, *command, count], folder) for p in prefixes] for _ in range(ROUNDS)]
    alone, idle, recorded = map(min, zip(*runs, strict=True))
    peer = cpu_seconds(["heaptrack", "-o", "heaptrack", *command, shorter_count], folder)
    peer *= count / shorter_count
    figure(name, 100 * (recorded / alone - 1), 100 * (peer / alone - 1), at_most=goal)
    figure("  preloaded, with no recorder", 100 * (idle / alone - 1))


def leak_errors(program, folder):
    """Returns the relative errors for the two sites of one run."""
    output_of([*RECORD, program], folder)
    lines = output_of(["opreport", "--format=folded", "event:heap"], folder).splitlines()
    return [
        abs(sum(int(line.split()[-1]) for line in lines if f";{site};" in line) / 100e6 - 1)
        for site in ("first_leak", "second_leak")
    ]


def main(folder):
    sources, mixed = WORKLOADS / "heap", folder / "mixed"
    subprocess.run(["gcc", "-O2", "-o", mixed, sources / "mixed.c"], check=True)

    heading("heap: added CPU time in percent; the peer is heaptrack")
    for size, count in ((64, 120_000_000), (4000, 40_000_000)):
        name = f"malloc and free of {size} bytes"
        show_cost(name, [mixed, "loop", size], count, 2_000_000, 25, folder)
    python = [sys.executable, sources / "compile.py"]
    show_cost("Python compiling its library", python, 4, 1, 2, folder)

    heading(f"heap: two leaks of 100 MB among 400 MB of churn, in {ACCURACY_RUNS} runs")
    errors = [error for _ in range(ACCURACY_RUNS) for error in leak_errors(mixed, folder)]
    within = 100 * sum(error <= 0.1 for error in errors) / len(errors)
    figure("percent that are within 10%", within, at_least=95)
    figure("the largest error, in percent", 100 * max(errors))


if __name__ == "__main__":
    if platform.machine() != "x86_64":
        print("heap: skipped, it is for x86-64 only")
        sys.exit()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
