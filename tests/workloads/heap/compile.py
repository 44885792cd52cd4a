"""Compiles the standard library's top modules, ROUNDS times, and tells its CPU time."""

import sys
import sysconfig
import time
from pathlib import Path

files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
sources = [file.read_bytes() for file in files]
for _ in range(int(sys.argv[1])):
    for source in sources:
        compile(source, "module", "exec")
print("cpu seconds:", time.process_time(), file=sys.stderr)
