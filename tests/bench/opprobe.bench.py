"""opprobe beside bpftrace: the cost of a hit, the time to the first event, and memory."""

# packages: bpftrace gcc

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import harness

HITS = 500_000
ROUNDS = 7
PRINT = 'usdt:./hits:hits:tick { printf("hits:tick %d\\n", arg0); }'
QUIET = {"stderr": subprocess.DEVNULL}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
GO = Path("go")

# Starts a program under a tracer, and yields the program's output once it waits for GO.
Tracing = Callable[[str], AbstractContextManager[IO[str]]]


def opprobe(flags: list[str], program: str, command: list[str] | None) -> list[str]:
    words = ["opprobe", "count", *flags, f"{program}:hits:tick"]
    return [*words, "--", *command] if command else words


def bpftrace(program: str, command: list[str] | None) -> list[str]:
    script = f"usdt:{program}:hits:tick {{ @ = count(); }}"
    if command:
        return ["bpftrace", "-e", script, "-c", " ".join(command)]
    return ["bpftrace", "-B", "line", "-e", script + ' i:ms:100 { printf("attached\\n"); }']


Tracer = Callable[[str, list[str] | None], list[str]]


def read_until(output: IO[str], word: str) -> str:
    return next(line for line in output if word in line)


def check_count(tracer: subprocess.Popen[str]) -> None:
    """A tracer that missed hits would look cheap."""
    output = tracer.stdout.read()
    if not re.search(rf"\b{HITS}\b", output):
        raise RuntimeError(f"{tracer.args[0]} did not count {HITS} hits: {output}")


@contextmanager
def as_command(tracer: Tracer, program: str) -> Iterator[IO[str]]:
    with subprocess.Popen(tracer(program, [program, "timed", str(HITS), GO.name]), **PIPES) as run:
        read_until(run.stdout, "ready")
        yield run.stdout
        check_count(run)


@contextmanager
def by_pid(tracer: Tracer, program: str) -> Iterator[IO[str]]:
    with subprocess.Popen([program, "timed", str(HITS), GO], **PIPES) as traced:
        read_until(traced.stdout, "ready")
        with subprocess.Popen([*tracer(program, None), "-p", str(traced.pid)], **PIPES) as run:
            read_until(run.stdout, "attached")
            yield traced.stdout
            run.send_signal(signal.SIGINT)
            check_count(run)


def race(ours: Tracing, peer: Tracing, programs: list[str]) -> tuple[float, float]:
    """Returns each traced thread's CPU time for a hit, in nanoseconds."""
    GO.unlink(missing_ok=True)
    with ours(programs[0]) as first, peer(programs[1]) as second:
        GO.touch()
        return tuple(float(read_until(output, "ns ").split()[1]) for output in (first, second))


def compare_hits(name: str, ours: Tracing, peer: Tracing, **goal: float) -> None:
    """
    The machine's speed drifts by more than the tracers differ. So each traces a copy of its own,
    and the copies take turns on one CPU, a few milliseconds at a time. The median round is shown.
    """
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cpus)})
    copies = ["./hits", "./twin"]
    rounds = [race(ours, peer, copies[:: (-1) ** number]) for number in range(ROUNDS)]
    os.sched_setaffinity(0, cpus)
    harness.figure(name, *sorted(rounds, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2], **goal)


def first_count(tracer: Tracer) -> float:
    """Milliseconds until a command runs with its hits counted."""
    GO.touch()
    start = time.monotonic()
    with subprocess.Popen(tracer("./hits", ["./hits", "loop", "1", GO.name]), **PIPES) as run:
        read_until(run.stdout, "ready")
        elapsed = time.monotonic() - start
        run.communicate()
    return elapsed * 1000


def first_event(command):
    """Milliseconds until the tracer has printed a hit of a program that goes on running."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **QUIET) as tracer:
        next(line for line in tracer.stdout if "hits:tick" in line)
        elapsed = time.monotonic() - start
        tracer.communicate()
    return elapsed * 1000


def memory(tracer: Tracer) -> float:
    return harness.measure(tracer("./hits", ["./hits", "loop", str(HITS)]), **QUIET).memory


def compare(name, measure, ours, peer, rounds=ROUNDS, **goal):
    """The best of several alternating runs: other work on the machine only ever adds."""
    pairs = [(measure(ours), measure(peer)) for _ in range(rounds)]
    harness.figure(name, *map(min, zip(*pairs, strict=True)), **goal)


def main():
    include = f"-I{harness.SOURCE}/client/opprobe"
    source = harness.WORKLOADS / "probe" / "hits.c"
    subprocess.run(["gcc", "-O2", "-pthread", include, source, "-o", "hits"], check=True)
    shutil.copy("hits", "twin")

    harness.heading("Static probes, beside bpftrace")
    for name, way in ("count a command", as_command), ("count with --pid", by_pid):
        peer = partial(way, bpftrace)
        compare_hits(f"{name}: ns a hit", partial(way, partial(opprobe, [])), peer, ratio=1.0)
        compare_hits("  with --no-bpf", partial(way, partial(opprobe, ["--no-bpf"])), peer)
    compare(
        "start to first event: ms",
        first_event,
        ["opprobe", "trace", "hits:tick", "--", "./hits", "linger", "1"],
        ["bpftrace", "-B", "line", "-e", PRINT, "-c", "./hits linger 1"],
        rounds=5,
        ratio=0.2,
    )
    # Without a cgroup, a command is followed by the same programs as a process is with --pid.
    for name, flags in ("in a cgroup", []), ("by forks", ["--no-cgroup"]):
        ours = partial(opprobe, flags)
        compare(f"start to counting, {name}: ms", first_count, ours, bpftrace, ratio=0.2)
        compare(f"memory while counting, {name}: MB", memory, ours, bpftrace, rounds=1, ratio=0.2)


if __name__ == "__main__":
    if os.geteuid():
        print("opprobe: skipped, since attaching needs root")
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            main()
