"""Runtimes that are followed with no flag: how true, how soon and how dear their frames are.

Each runtime has an entry in RUNTIMES. "make bench BENCH=runtimes RUNTIME=python" runs one.
"""

# packages: python3 php-cli ruby default-jdk-headless:javac
# conda: python311 python=3.11
# conda: py-spy py-spy
# conda: node22 nodejs=22
# conda: rbspy rbspy

import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import harness

sys.path.append(str(harness.WORKLOADS / "runtimes"))
from judge import judge, plain

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
WARM_UP, WINDOW = 1, 4  # seconds


@dataclass
class Runtime:
    title: str
    images: set[str]  # of its functions
    known: list  # runs for minutes, in the stacks that `chains` lists
    chains: Path
    brief: list  # computes in one function from its start, for a few tenths of a second
    # Given a folder, returns the command of a real program. Without a peer there is none.
    real: Callable[[Path], list] | None = None
    peer_name: str = ""
    # Samples a pid to its end, and returns the self samples by function.
    peer: Callable[[int, Path], Counter] | None = None
    further: Callable[[Path], None] | None = None  # prints the figures that only it has
    prepare: Callable[[], None] = lambda: None  # builds its workloads
    loop: str = "."  # matches the stacks that must have the known functions
    inlines: bool = False  # its compiler inlines functions, and the peer shows them


@contextmanager
def recording(session, *flags):
    recorder = subprocess.Popen(
        ["operf", "-d", session, "-g", *map(str, flags)], stderr=subprocess.PIPE, text=True
    )
    try:
        while "Profiler started" not in (line := recorder.stderr.readline()):
            if not line:
                sys.exit("operf did not start")
        yield recorder
    finally:
        recorder.send_signal(signal.SIGINT)
        recorder.communicate()


def report(session, *flags):
    command = ["opreport", "--session-dir", session, *flags]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def without_parameters(text):
    return re.sub(r"(?<=[\w>])\([^;\n]*\)", "", text)


def innermost_functions(runtime, session, *specifications):
    """Counts samples by their innermost function of the language, which may be None."""
    counts = Counter()
    flags = ["--format=jsonl", *["--inline"] * runtime.inlines]
    for row in map(json.loads, report(session, *flags, *specifications).splitlines()):
        frames = zip(row["stack"], row["stack_images"], strict=True)
        names = [name for name, image in frames if image in runtime.images]
        names = [plain(without_parameters(name)) for name in names]
        counts[names[-1] if names else None] += row["samples"]
    return counts


def true_chains(runtime, folder):
    with harness.running(runtime.known) as (pid,):
        time.sleep(WARM_UP)
        with recording(folder / "known", "-p", pid):
            time.sleep(WINDOW)
    folded = report(folder / "known", "--format=folded", *["--inline"] * runtime.inlines)
    folded = without_parameters(folded) if "[java]" in runtime.images else folded
    verdict = judge(runtime.chains, folded, runtime.loop)
    harness.figure("stacks with the true callers, %", verdict["share"], at_least=99)
    harness.figure("stacks with a false frame", verdict["false"], at_most=0)


def first_frames(runtime, folder):
    """The program never waits, so each of its samples without a function is 1 ms of its start."""
    pids = []
    with recording(folder / "brief", "-s", "--frequency", 1000):
        for _ in range(5):
            with subprocess.Popen(runtime.brief) as process:
                pids.append(process.pid)
    delays = [innermost_functions(runtime, folder / "brief", f"tid:{pid}")[None] for pid in pids]
    harness.figure("first frames of a new binary, ms", delays[0], at_most=100)
    harness.figure("first frames of later runs, ms", statistics.median(delays[1:]), at_most=100)


def beside_the_peer(runtime, folder):
    if not runtime.peer:
        return
    with subprocess.Popen(runtime.real(folder), **QUIET) as process:
        time.sleep(0.3)
        with recording(folder / "real", "-p", process.pid):
            theirs = runtime.peer(process.pid, folder)
    ours = innermost_functions(runtime, folder / "real")
    del ours[None], theirs[""]
    rows = [
        (name, 100 * ours[name] / ours.total(), 100 * count / theirs.total())
        for name, count in theirs.most_common(10)
    ]
    for name, our_share, their_share in rows:
        harness.figure(f"  {name[:36]}, %", our_share, their_share)
    difference = max(abs(our_share - their_share) for _, our_share, their_share in rows)
    harness.figure(f"top ten beside {runtime.peer_name}, points apart", difference, at_most=3)


def memory(runtime, folder):
    commands = [["nice", "-n19", *runtime.known]] * 50
    with harness.running(*commands), recording(folder / "many", "-s") as recorder:
        time.sleep(3 * WINDOW)
        resident = sum(map(harness.peak_megabytes, harness.family(recorder.pid)))
        (maps,) = harness.bpf_totals(recorder.pid, "memlock")
    harness.figure("memory with 50 processes, MB", resident + maps / 2**20, at_most=100)


PYTHON = harness.TOOLS / "python311" / "bin" / "python"
PYTHON_KNOWN = ["/usr/bin/python3", "-S", harness.WORKLOADS / "python" / "known.py"]


def py_spy(pid, folder, *flags):
    output = folder / "py-spy.folded"
    command = [harness.TOOLS / "py-spy" / "bin" / "py-spy", "record"]
    cost = harness.measure([*command, "-f", "raw", "-o", output, "-p", pid, *flags], **QUIET)
    counts = Counter()
    for line in output.read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        counts[stack.rsplit(";", 1)[-1].split(" (")[0]] += int(count)
    return counts, cost


def python_2to3(folder):
    library = PYTHON.parents[1] / "lib" / "python3.11"
    return [PYTHON, "-m", "lib2to3", library / "asyncio", library / "email", library / "logging"]


def python_cost(folder):
    with harness.running([*PYTHON_KNOWN, "thirty_deep", "300"]) as (pid,):
        counts, peer = py_spy(pid, folder, "--nonblocking", "-r", 100, "-d", WINDOW)
        with harness.bpf_statistics(), recording(folder / "cost", "-p", pid) as recorder:
            time.sleep(WARM_UP)
            members = harness.family(recorder.pid)

            def totals():
                run_time, runs = harness.bpf_totals(recorder.pid, "run_time_ns", "run_cnt")
                return harness.cpu_seconds(members) * 1e6, run_time / 1e3, runs

            before = totals()
            time.sleep(WINDOW)
            daemon, program, samples = (b - a for a, b in zip(before, totals(), strict=True))
    theirs = peer.cpu * 1e6 / counts.total()
    harness.figure("CPU for a sample 30 deep, us", (daemon + program) / samples, theirs, ratio=0.1)
    harness.figure("  of that in BPF", program / samples)


NODE = harness.TOOLS / "node22" / "bin" / "node"
NODE_CASES = ",".join(["shares,calls,through_native,objects,closures"] * 200)


def node_parses_npm(folder):
    profile = ["--cpu-prof", f"--cpu-prof-dir={folder}", "--cpu-prof-name=node.cpuprofile"]
    script = harness.WORKLOADS / "js" / "parse_npm.js"
    npm = NODE.parents[1] / "lib" / "node_modules" / "npm"
    return [NODE, *profile, "--expose-internals", script, npm, "8"]


def cpu_prof(pid, folder):
    """Node has been profiling itself. Its rows in parentheses are not functions."""
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    profile = json.loads((folder / "node.cpuprofile").read_text())
    names = {node["id"]: node["callFrame"]["functionName"] for node in profile["nodes"]}
    sampled = (names[node] for node in profile["samples"])
    return Counter(plain(name) for name in sampled if not name.startswith("("))


JAVA_KNOWN = harness.WORKLOADS / "java" / "Known.java"
JAVA_CLASSES = harness.BUILD / "tests" / "java-bench"
JAVA = ["java", "-cp", JAVA_CLASSES, f"-Djava.library.path={JAVA_CLASSES}"]


def build_java():
    include = Path(shutil.which("javac")).resolve().parents[1] / "include"
    subprocess.run(["javac", "-d", JAVA_CLASSES, JAVA_KNOWN], check=True)
    flags = ["-O2", "-shared", "-fPIC", f"-I{include}", f"-I{include}/linux"]
    files = ["-o", JAVA_CLASSES / "libknown.so", JAVA_KNOWN.with_name("known.c")]
    subprocess.run(["cc", *flags, *files], check=True)


def javac_with_jfr(folder):
    """Compiles the workload again and again in one JVM, which JFR profiles from its start."""
    recording = f"-XX:StartFlightRecording=settings=profile,filename={folder}/javac.jfr"
    exact = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"]
    driver = JAVA_KNOWN.with_name("Compile.java")
    return ["java", recording, *exact, driver, "15", "-d", folder, JAVA_KNOWN]


def jfr(pid, folder):
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    command = [Path(shutil.which("javac")).resolve().with_name("jfr"), "print"]
    flags = ["--events", "jdk.ExecutionSample", "--stack-depth", "1", folder / "javac.jfr"]
    text = subprocess.check_output([*command, *flags], text=True)
    return Counter(map(plain, re.findall(r"stackTrace = \[\s+([^(\s]+)\(", text)))


PHP_KNOWN = harness.WORKLOADS / "php" / "known.php"
RUBY_KNOWN = harness.WORKLOADS / "ruby" / "known.rb"


def rdoc(folder):
    library = next(Path("/usr/lib/ruby").glob("[0-9]*"))
    return ["/usr/bin/rdoc", "-q", "-o", folder / "html", library / "net", library / "optparse.rb"]


def rbspy(pid, folder):
    """Lets rbspy stop the program for each sample, without which its stacks tear.

    In a stripped Ruby it calls every method that is written in C "(unknown)". We name those, so
    that row differs, and so does a name that methods in both languages have, such as initialize.
    """
    output = folder / "rbspy.folded"
    command = [harness.TOOLS / "rbspy" / "bin" / "rbspy", "record", "--silent", "-r", 300]
    files = ["--format", "collapsed", "--file", output, "--raw-file", folder / "rbspy.gz"]
    harness.measure([*command, *files, "--pid", pid], **QUIET)
    counts = Counter()
    for line in output.read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        name = stack.rsplit(";", 1)[-1].split(" - ")[0].removesuffix(" [c function]")
        counts[plain(name)] += int(count)
    return counts


RUNTIMES = {
    "java": Runtime(
        title="HotSpot",
        images={"[java]", "[jit]"},
        known=[*JAVA, "Known", ",".join(["shares,calls,deep,throughC,exceptions"] * 200), "0.3"],
        chains=JAVA_KNOWN.with_name("known.chains"),
        brief=[*JAVA, "Known", "shares", "0.3"],
        real=javac_with_jfr,
        peer_name="JFR",
        peer=jfr,
        loop="Known\\.",
        inlines=True,
        prepare=build_java,
    ),
    "js": Runtime(
        title="Node.js",
        images={"[js]", "[jit]"},
        known=[NODE, harness.WORKLOADS / "js" / "known.js", NODE_CASES, "0.3"],
        chains=harness.WORKLOADS / "js" / "known.chains",
        brief=[NODE, "-e", "for (let i = 0; i < 5e8; i++);"],
        real=node_parses_npm,
        peer_name="--cpu-prof",
        peer=cpu_prof,
        loop="JS:|Builtins_|anon .tgid",  # V8's other threads compile and collect
        inlines=True,
    ),
    "python": Runtime(
        title="CPython",
        images={"[python]"},
        known=[*PYTHON_KNOWN, ",".join(["shares,through_c,generators,coroutines"] * 200), "0.3"],
        chains=harness.WORKLOADS / "python" / "known.chains",
        brief=[PYTHON, "-S", "-c", "for _ in range(10**7): pass"],
        real=python_2to3,
        peer_name="py-spy",
        # py-spy samples by the wall clock, so its shares are of CPU time only on an idle machine.
        peer=lambda pid, folder: py_spy(pid, folder, "-r", 500)[0],
        further=python_cost,
    ),
    "php": Runtime(
        title="PHP",
        images={"[php]"},
        known=[
            *("/usr/bin/php", "-n", PHP_KNOWN),
            *(",".join(["shares,through_c,generators,fibers,methods"] * 200), "0.3"),
        ],
        chains=PHP_KNOWN.with_suffix(".chains"),
        brief=["/usr/bin/php", "-n", "-r", "for ($i = 0; $i < 50000000; $i++);"],
    ),
    "ruby": Runtime(
        title="Ruby",
        images={"[ruby]"},
        known=[
            *("/usr/bin/ruby", "--disable-gems", RUBY_KNOWN),
            *(",".join(["shares,through_c,fibers,classes"] * 200), "0.3"),
        ],
        chains=RUBY_KNOWN.with_suffix(".chains"),
        brief=["/usr/bin/ruby", "--disable-gems", "-e", "i = 0; i += 1 while i < 20_000_000"],
        real=rdoc,
        peer_name="rbspy",
        peer=rbspy,
    ),
}


def main():
    if os.geteuid():
        sys.exit("The runtimes' benchmark needs root.")
    for name in os.environ.get("RUNTIME", "").split() or RUNTIMES:
        runtime = RUNTIMES[name]
        harness.heading(f"{runtime.title}, followed with no flag")
        runtime.prepare()
        with tempfile.TemporaryDirectory() as folder:
            for measure in (true_chains, first_frames, beside_the_peer, memory):
                measure(runtime, Path(folder))
            if runtime.further:
                runtime.further(Path(folder))


if __name__ == "__main__":
    main()
