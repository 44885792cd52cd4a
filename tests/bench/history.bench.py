"""opreport on a generated month: 16 CPUs at 99 Hz with stacks, thinned after a day.

Six hours are generated and thinned, and the month is 120 copies of them. They take 3.5 GB, and
are kept in the build folder with their summaries, which take most of a minute to make.
"""

import os
import shutil
import subprocess

import harness

START = 1_700_000_000
HOUR = 3600
COPY_HOURS, COPIES, COPIES_A_DAY = 6, 120, 4
LAST_DAY = START + (COPIES - COPIES_A_DAY) * COPY_HOURS * HOUR
MEMORY = 200
TOOLS = harness.BUILD / "tests"
ROOT = TOOLS / "history"
MONTH, DAY, TENTH = ROOT / "month", ROOT / "day", ROOT / "tenth"


def profile(session):
    folder = session / "samples" / "current"
    folder.mkdir(0o755, parents=True, exist_ok=True)
    return folder


def run(tool, *arguments):
    subprocess.run([TOOLS / tool, *map(str, arguments)], check=True)


def link(segments, session):
    """Makes a session of these segments, without any derived file."""
    shutil.rmtree(session, ignore_errors=True)
    for segment in segments:
        os.link(segment, profile(session) / segment.name)


def generate():
    done = ROOT / "complete"
    if done.exists() and done.stat().st_mtime > (TOOLS / "thin-profile").stat().st_mtime:
        return
    shutil.rmtree(ROOT, ignore_errors=True)
    source, thinned = profile(ROOT / "source"), COPIES - COPIES_A_DAY
    run("make-day", source, COPY_HOURS)
    run("repeat-profile", source, profile(MONTH), COPY_HOURS, thinned, COPIES - 1)
    run("thin-profile", source)
    run("repeat-profile", source, profile(MONTH), COPY_HOURS, 0, thinned - 1)
    shutil.rmtree(ROOT / "source")
    os.sync()
    done.touch()


def report(session, *words, runs=3):
    """Returns the cost of the fastest run."""
    command = ["opreport", "--session-dir", session, *words]
    costs = [harness.measure(command, stderr=subprocess.DEVNULL) for _ in range(runs)]
    return min(costs, key=lambda cost: cost.wall)


def five_minutes(start):
    return [f"--since=@{start}", f"--until=@{start + 300}"]


def show(name, cost, goal=None):
    harness.figure(f"{name} (s)", cost.wall, at_most=goal)
    harness.figure(f"{name} (MB)", cost.memory, at_most=MEMORY if goal else None)


def measure_day():
    harness.heading("opreport on the last day, which is not thinned")
    segments = sorted(path for path in profile(MONTH).glob("*.opseg") if "-" not in path.name)
    link(segments, DAY)
    link(segments[: len(segments) // 10], TENTH)
    first = report(DAY, "-l", runs=1)
    show("-l, the first time", first)
    harness.figure("cores that it used", first.cpu / first.wall)
    show("-l", report(DAY, "-l"), 0.5)

    # This window spans two segments, and all later ones may name its code.
    window = five_minutes(LAST_DAY + 750)
    short, long = (report(session, "-l", *window, runs=5) for session in (TENTH, DAY))
    harness.figure("5 minutes, beside a tenth of the day (s)", long.wall, short.wall, ratio=1.2)
    harness.figure("the same (MB)", long.memory, short.memory, ratio=1.2)
    # Identical segments have identical summaries, so the month need not make them again.
    for summary in profile(DAY).glob("*.opleaves"):
        shutil.copy(summary, profile(MONTH))


def measure_month():
    harness.heading("opreport on the month, with its summaries")
    for view, goal in ("--timeline", 0.2), ("-l", 5):
        report(MONTH, view, runs=1)
        show(view, report(MONTH, view, runs=2), goal)
    show("--timeline --by container", report(MONTH, "--timeline", "--by=container"), 0.2)
    for view in "-l", "--inclusive", "--format=folded":
        for age, start in ("recent", LAST_DAY + 750), ("thinned", START + HOUR):
            show(f"{view}, 5 {age} minutes", report(MONTH, view, *five_minutes(start)), 0.05)
    sizes = {path: path.stat().st_size for path in profile(MONTH).iterdir()}
    harness.figure("on disk (GB)", sum(sizes.values()) / 1e9, at_most=3)
    derived = sum(size for path, size in sizes.items() if path.suffix != ".opseg")
    harness.figure("of that, derived files (GB)", derived / 1e9)


if __name__ == "__main__":
    generate()
    measure_day()
    measure_month()
