"""The explorer in Chromium, on the last day of history.bench.py's month."""

# packages: chromium:chromium

import runpy
import statistics
import subprocess
import sys

import harness

sys.path.append(str(harness.WORKLOADS / "html"))
from browser import Browser  # noqa: E402

HISTORY = runpy.run_path(str(harness.SOURCE / "tests" / "bench" / "history.bench.py"))
SESSION = HISTORY["ROOT"] / "explorer"
HOUR, RUNS, ROW = 3600, 5, 18

# The page times itself, so that the driver's own delays do not count.
STOPWATCH = """
    window.drawn = async (start, parts = "#view, #time") => {
        const frame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        const isBusy = () => !document.querySelector("#starting[hidden]") ||
            document.querySelector(`:is(${parts})[aria-busy]`);
        for (let busy = true; busy; ) {
            while (isBusy()) await new Promise(done => setTimeout(done, 2));
            await frame();
            busy = isBusy();
        }
        return performance.now() - start;
    };
    window.timing = drawn(0);
    addEventListener("pointerup", ({timeStamp}) => {
        const later = new Promise(done => setTimeout(done));
        window.timing = later.then(() => drawn(timeStamp, window.parts));
    }, true);
"""


def generate():
    HISTORY["generate"]()
    month = HISTORY["profile"](HISTORY["MONTH"])
    HISTORY["link"]([path for path in month.glob("*.opseg") if "-" not in path.name], SESSION)
    since = f"--since=@{HISTORY['LAST_DAY'] + 18 * HOUR}"
    for words in ["--timeline"], ["--format=folded", since]:
        HISTORY["report"](SESSION, *words, runs=1)


def session(page, address, run):
    """Yields the name, the milliseconds and the goal of each step of a search for a spike."""

    def timed(name, goal=200):
        assert page.query("#flame", "checkVisibility()"), page.text("#message")
        return name, page.value("timing"), goal

    page.open(address)
    yield timed("the first screen", 1000)
    page.click(page.point("#flame", 0.5, 1.5 * ROW))
    yield timed("a click on a box")
    page.click("#reset-zoom")
    yield timed("back to the whole graph")
    page.click("#from-leaves")
    yield timed("turning it over")
    page.click("#from-roots")
    page.click("#functions th button", "Total")
    yield timed("sorting the table")
    page.value("scrollTo(0, 0)")
    page.click("#groups button")
    yield timed("a container's hour")
    page.back()
    page.click(page.point("#timeline", 0.2 + run / 10))
    yield timed("a click on a bar, 30 s")
    page.back()
    page.drag(page.point("#timeline", 0.2 + run / 10), page.point("#timeline", 0.28 + run / 10))
    yield timed("a drag over 5 minutes")
    page.value("window.parts = '#own-time, #source'")
    page.click("#functions tr:nth-child(3) > td")
    yield timed("there, a function's timeline and lines", None)


def main():
    generate()
    command = ["opserve", "--session-dir", SESSION, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        page = Browser()
        try:
            page.call("Page.addScriptToEvaluateOnNewDocument", source=STOPWATCH)
            address = server.stdout.readline().strip()
            runs = [list(session(page, address, run)) for run in range(RUNS)]
        finally:
            page.close()
            server.terminate()
    harness.heading("the explorer on 24 hours of 16 CPUs at 99 Hz, with stacks")
    for steps in zip(*runs, strict=True):
        names, times, goals = zip(*steps, strict=True)
        harness.figure(f"{names[0]} (ms)", statistics.median(times), at_most=goals[0])


if __name__ == "__main__":
    main()
