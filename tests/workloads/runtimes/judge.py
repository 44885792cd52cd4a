"""Compares folded stacks with the chains of callers that a workload is known to have.

    judge.py CHAINS FOLDED [LOOP]

CHAINS has one chain a line, outermost function first, with semicolons between the names. Only the
functions that it names are looked at, without their classes, and recursion counts as one frame. A
stack is "true" if it is the start of a chain, and "false" if it has a call that no chain has. It is
"partial" otherwise, or if it has none of the functions but a frame that matches the regular
expression LOOP, which stands for the interpreter's own code. Prints the samples of each as JSON.
"""

import itertools
import json
import re
import sys
from collections import Counter
from pathlib import Path


def plain(name):
    """Takes the class off a function's name, and the tier and the place off one of V8's."""
    v8 = re.match(r"(?:JS|LazyCompile|Function|InterpretedFunction):(?:o?[~^+*']+)?(\S*) ", name)
    return (v8[1] if v8 else name).rsplit(".", 1)[-1]


def judge(chains_path, folded, loop=None):
    chains = [line.split(";") for line in Path(chains_path).read_text().splitlines() if line]
    names = {name for chain in chains for name in chain}
    starts = {tuple(chain[: end + 1]) for chain in chains for end in range(len(chain))}
    calls = {call for chain in chains for call in itertools.pairwise(chain)}
    verdicts, wrong, by_function = Counter(true=0, false=0, partial=0), Counter(), Counter()
    for line in folded.splitlines():
        stack, count = line.rsplit(" ", 1)
        # Ruby puts a class before its method with "#", also within "block in Class#method".
        frames = [re.sub(r"[\w:]+#", "", plain(frame)) for frame in stack.split(";")[1:]]
        known = tuple(name for name, _ in itertools.groupby(f for f in frames if f in names))
        # A caller that V8 interprets, and that could not be named, shows as the interpreter.
        has_gap = "[unknown]" in frames or "Builtins_InterpreterEntryTrampoline" in frames[:-1]
        if known in starts and "[unknown]" not in frames:
            verdict = "true"
            by_function.update(dict.fromkeys(known, int(count)))
        elif not has_gap and not calls.issuperset(itertools.pairwise(known)):
            verdict = "false"
        elif known or (loop and re.search(loop, stack)):
            verdict = "partial"
        else:
            continue
        verdicts[verdict] += int(count)
        if verdict != "true":
            wrong[f"{verdict}: {stack}"] += int(count)
    share = 100 * verdicts["true"] / max(1, verdicts.total())
    return {**verdicts, "share": share, "functions": by_function, "wrong": wrong.most_common(5)}


if __name__ == "__main__":
    print(json.dumps(judge(sys.argv[1], Path(sys.argv[2]).read_text(), *sys.argv[3:])))
