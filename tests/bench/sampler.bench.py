"""What reading the rings costs, before any attribution, with every CPU busy at 50 kHz."""

import os
import subprocess
import tempfile

import harness

with tempfile.TemporaryDirectory() as folder:
    sources = harness.WORKLOADS / "kernel"
    libraries = [
        harness.BUILD / name / f"{name}.la" for name in ("libkernel", "libproc", "libutil")
    ]
    link = [harness.BUILD / "libtool", "--silent", "--tag=CC", "--mode=link"]
    compile_to = ["cc", "-O2", "-pthread", f"-I{harness.SOURCE}", "-o"]
    subprocess.run([*compile_to, f"{folder}/busy", sources / "busy.c"], check=True)
    subprocess.run(
        [*link, *compile_to, f"{folder}/cost", sources / "drain_cost.c", *libraries, "-ldl"],
        check=True,
    )
    load = [subprocess.Popen([f"{folder}/busy", "spin", "30"]) for _ in os.sched_getaffinity(0)]
    try:
        figures = subprocess.check_output([f"{folder}/cost"], text=True)
    finally:
        for process in load:
            process.kill()
            process.wait()

drain, lost, kallsyms = map(float, figures.split())
bare_read = harness.measure(["cat", "/proc/kallsyms"]).cpu
harness.heading("The sampler (peer: cat)")
harness.figure("drain, merge and decode, ns a sample", drain, at_most=30)
harness.figure("records lost", lost, at_most=0)
harness.figure("loading kallsyms, ms", 1000 * kallsyms, 1000 * bare_read)
