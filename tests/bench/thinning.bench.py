"""What --thin-after costs and saves, on six generated hours of 16 CPUs at 99 Hz with stacks."""

import subprocess
import tempfile
from pathlib import Path

import harness

HOURS = 6
TO_A_DAY = 24 / HOURS


def megabytes(folder: str) -> float:
    return sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6


def main() -> None:
    tools = harness.BUILD / "tests"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([tools / "make-day", folder, str(HOURS)], check=True)
        recorded = megabytes(folder)
        cost = harness.measure([tools / "thin-profile", folder])
        thinned = megabytes(folder)
    harness.heading("thinning 16 CPUs at 99 Hz with stacks, beside the recorded segments")
    harness.figure("a day on disk (MB)", thinned * TO_A_DAY, recorded * TO_A_DAY)
    harness.figure("CPU time for a day (s)", cost.cpu * TO_A_DAY)
    harness.figure("peak memory (MB)", cost.memory, at_most=200)


if __name__ == "__main__":
    main()
