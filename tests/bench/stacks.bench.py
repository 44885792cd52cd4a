"""The cost of call stacks beside perf's, on two busy Python processes."""

# packages: linux-perf:perf python3 nodejs:node default-jdk-headless:javac clang

import os
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import harness

STACKS = harness.WORKLOADS / "stacks"
PYTHON = ["/usr/bin/python3", STACKS / "busy.py", "300"]
WARM_UP, WINDOW = 2, 5  # seconds
NATIVE_ONLY = "--runtimes=none"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@dataclass
class Recording:
    steady: float  # the recorder's CPU microseconds for each sample, after the warm-up
    cpu: float  # seconds, in all
    memory: float  # peak resident MB of all its processes


def record(command, pids, frequency):
    recorder = subprocess.Popen(command, **QUIET)
    time.sleep(WARM_UP)
    members = harness.family(recorder.pid)
    spent, worked = harness.cpu_seconds(members), harness.cpu_seconds(pids)
    time.sleep(WINDOW)
    spent, worked = harness.cpu_seconds(members) - spent, harness.cpu_seconds(pids) - worked
    memory = sum(map(harness.peak_megabytes, members))
    recorder.send_signal(signal.SIGINT)
    _, recorder.returncode, usage = os.wait4(recorder.pid, 0)
    return Recording(spent * 1e6 / (worked * frequency), usage.ru_utime + usage.ru_stime, memory)


def record_ours(session, pids, frequency, mode, *flags):
    command = ["operf", "-d", session, f"--callgraph={mode}", f"--frequency={frequency}", *flags]
    return record([*command, "--pid", ",".join(map(str, pids))], pids, frequency)


def record_perf(data, pids, frequency, mode):
    command = ["perf", "record", "-N", "-B", "-z", "-o", data, "--call-graph", mode]
    return record([*command, "-F", str(frequency), "-p", ",".join(map(str, pids))], pids, frequency)


def compare_dwarf(folder, pids):
    session, data, folded = folder / "dwarf", folder / "dwarf.data", folder / "folded"
    ours = record_ours(session, pids, 1000, "dwarf", NATIVE_ONLY)
    with_python = record_ours(folder / "dwarf-python", pids, 1000, "dwarf")
    peer = record_perf(data, pids, 1000, "dwarf")
    ours.cpu += harness.measure(
        ["opreport", "--session-dir", session, "--format=folded", "-o", folded]
    ).cpu
    report = ["perf", "report", "-i", data, "--stdio", "--no-children", "--no-inline"]
    peer.cpu += harness.measure([*report, "-g", "folded,0"], **QUIET).cpu

    stacks = [line.rsplit(" ", 1) for line in folded.read_text().splitlines()]
    samples = sum(int(count) for _, count in stacks)
    whole = sum(int(count) for stack, count in stacks if ";_start;" in stack)
    listing = ["perf", "script", "-i", data, "-G", "-F", "tid"]
    peer_samples = len(subprocess.check_output(listing).split())
    stored = sum(file.stat().st_size for file in (session / "samples" / "current").iterdir())

    harness.heading("DWARF stacks at 1 kHz, beside perf record -z --call-graph dwarf")
    harness.figure("steady CPU, us a sample", ours.steady, peer.steady, ratio=0.2)
    harness.figure("  with Python's frames, which perf lacks", with_python.steady, peer.steady)
    harness.figure(
        "with a folded report, us a sample",
        ours.cpu * 1e6 / samples,
        peer.cpu * 1e6 / peer_samples,
        ratio=0.25,
    )
    harness.figure(
        "bytes a sample", stored / samples, data.stat().st_size / peer_samples, ratio=0.1
    )
    harness.figure("stacks that reach _start, %", 100 * whole / samples, at_least=99)


def compare_fp(folder, pids):
    ours = record_ours(folder / "fp", pids, 10000, "fp", NATIVE_ONLY)
    with_python = record_ours(folder / "fp-python", pids, 10000, "fp")
    peer = record_perf(folder / "fp.data", pids, 10000, "fp")
    harness.heading("Frame-pointer stacks at 10 kHz, beside perf record -z -g")
    harness.figure("steady CPU, us a sample", ours.steady, peer.steady, ratio=0.8)
    harness.figure("  with Python's frames, which perf lacks", with_python.steady, peer.steady)


def measure_memory(folder, pids):
    subprocess.run(["javac", "-d", folder, STACKS / "Nested.java"], check=True)
    node = ["node", "-e", "for (;;) JSON.parse(JSON.stringify(process.versions))"]
    java = ["java", "-XX:+PreserveFramePointer", "-cp", folder, "Nested", "300000"]
    with harness.running(node, java) as others:
        ours = record_ours(folder / "memory", pids + others, 1000, "dwarf")
    harness.heading("With node and java running as well")
    harness.figure("peak resident MB, with the loader", ours.memory, at_most=100)


def compare_compiling():
    tool = harness.BUILD / "tests" / "unit" / "libimage" / "unwind_libdw_test"
    output = subprocess.check_output([tool, "--time", str(shutil.which("node"))])
    ours, libdw, size = map(float, output.split())
    harness.heading("The unwind table of node, beside asking libdw for each row")
    harness.figure("CPU, ms", ours * 1e3, libdw * 1e3)
    harness.figure("table, MB", size / 2**20)


def measure_deep_stacks(folder):
    source, session = folder / "deep.cpp", folder / "deep"
    source.write_text('#include <regex>\nint main() { return std::regex("a*").mark_count(); }\n')
    compiler = ["clang++", "-O2", "-c", "-o", folder / "deep.o", source]
    subprocess.run(["operf", "-d", session, "-g", *compiler], check=True, **QUIET)
    report = ["opreport", "--session-dir", session, "--format=folded"]
    folded = subprocess.check_output(report, text=True, stderr=subprocess.DEVNULL)
    stacks = [line.rsplit(" ", 1) for line in folded.splitlines()]
    samples = sum(int(count) for _, count in stacks)
    truncated = sum(int(count) for stack, count in stacks if "[truncated]" in stack)
    harness.heading("clang compiling C++ templates, at the default flags")
    harness.figure("truncated stacks, %", 100 * truncated / samples, at_most=1)


def main():
    with tempfile.TemporaryDirectory() as name, harness.running(PYTHON, PYTHON) as pids:
        compare_dwarf(Path(name), pids)
        compare_fp(Path(name), pids)
        measure_memory(Path(name), pids)
    with tempfile.TemporaryDirectory() as name:
        measure_deep_stacks(Path(name))
    compare_compiling()


main()
