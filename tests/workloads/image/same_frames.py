"""Compares what opresolve finds in a stripped Go program with what DWARF says of the same code.

Usage: same_frames.py UNSTRIPPED STRIPPED. Prints the numbers of addresses that were compared, that
lie in inlined code, and that differ.
"""

import json
import random
import re
import subprocess
import sys


def frames(program, addresses):
    answer = subprocess.run(
        ["opresolve", "-e", program, "--format=json"],
        input="".join(f"{address:#x}\n" for address in addresses),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [json.loads(line)["frames"] for line in answer.stdout.splitlines()]


def plain(chain):
    """Removes what symbols and the table spell differently, such as type arguments."""
    return [
        (re.sub(r"\[.*\]|\.abi0$", "", one["function"]).replace("·", "."), one["line"])
        for one in chain
    ]


unstripped, stripped = sys.argv[1:]
symbols = subprocess.check_output(["nm", "-S", unstripped], text=True)
functions = re.findall(r"^(\w+) (\w+) [Tt] (?:runtime|time|main)\.", symbols, re.MULTILINE)
random.seed(1)
addresses = [int(start, 16) + random.randrange(int(size, 16)) for start, size in functions * 3]
pairs = [
    (address, by_dwarf, by_table)
    for address, by_dwarf, by_table in zip(
        addresses, frames(unstripped, addresses), frames(stripped, addresses), strict=True
    )
    if by_dwarf[0]["line"]
]
different = [pair for pair in pairs if plain(pair[1]) != plain(pair[2])]
for address, by_dwarf, by_table in different[:5]:
    print(hex(address), plain(by_dwarf), plain(by_table), file=sys.stderr)
print(len(pairs), sum(len(by_table) > 1 for _, _, by_table in pairs), len(different))
