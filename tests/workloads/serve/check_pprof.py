"""check_pprof.py FILE [--limits]: fails if Parca, or with --limits Pyroscope, would refuse it.

Neither can be installed from Debian, so this states their rules. It prints the profile's figures as
JSON: the totals, and the self weight of each function and of each `comm`.
"""

import gzip
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path


def number(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def message(data):
    """Returns a list of the values of each field, by its number."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        key, at = number(data, at)
        value, at = number(data, at)
        if key & 7 == 2:
            value, at = data[at : at + value], at + value
        fields[key >> 3].append(value)
    return fields


def packed(parts):
    if parts and isinstance(parts[0], int):  # Go does not pack a short list.
        return parts
    data, at, values = b"".join(parts), 0, []
    while at < len(data):
        value, at = number(data, at)
        values.append(value)
    return values


def one(fields, key):
    return fields[key][-1] if fields[key] else 0


plain = gzip.decompress(Path(sys.argv[1]).read_bytes())
profile = message(plain)
types, samples, mappings, locations, functions = (
    [message(item) for item in profile[key]] for key in range(1, 6)
)
texts = [text.decode() for text in profile[6]]

assert texts[0] == "" and types and profile[11] and one(profile, 9) and one(profile, 10)
for name, table in {"mapping": mappings, "location": locations, "function": functions}.items():
    ids = [one(item, 1) for item in table]
    assert ids == list(range(1, len(ids) + 1)), f"the {name} ids are {ids[:10]}..."
assert all(one(mapping, key) < len(texts) for mapping in mappings for key in (5, 6))
assert all(one(function, key) < len(texts) for function in functions for key in (2, 3, 4))
leaf_names = []
for location in locations:
    lines = [one(message(line), 1) for line in location[4]]
    assert one(location, 2) <= len(mappings)
    assert lines and all(1 <= function <= len(functions) for function in lines)
    leaf_names.append(texts[one(functions[lines[0] - 1], 2)])

totals, by_function, by_comm, label_keys = [0] * len(types), Counter(), Counter(), set()
deepest = most_labels = 0
for sample in samples:
    stack, values = packed(sample[1]), packed(sample[2])
    labels = {texts[one(item, 1)]: texts[one(item, 2)] for item in map(message, sample[3])}
    assert len(values) == len(types) and len(labels) == len(sample[3])
    assert stack and min(stack) >= 1 and max(stack) <= len(locations)
    totals = [total + value for total, value in zip(totals, values, strict=True)]
    by_function[leaf_names[stack[0] - 1]] += values[1]
    by_comm[labels.get("comm", "")] += values[1]
    label_keys |= labels.keys()
    deepest, most_labels = max(deepest, len(stack)), max(most_labels, len(labels))

if "--limits" in sys.argv:
    assert len(plain) <= 4 << 20, f"it has {len(plain)} bytes"
    assert len(samples) <= 16_000, f"it has {len(samples)} samples"
    assert deepest <= 1000 and most_labels <= 30, (deepest, most_labels)
    assert all(key.isascii() and key.isidentifier() for key in label_keys), label_keys

figures = {
    "types": [f"{texts[one(item, 1)]}/{texts[one(item, 2)]}" for item in types],
    "start": one(profile, 9) // 10**9,
    "seconds": one(profile, 10) / 10**9,
    "program": texts[one(mappings[0], 5)] if mappings else None,
    "size": len(plain),
    "samples": len(samples),
    "deepest": deepest,
    "totals": totals,
    "functions": by_function,
    "comms": by_comm,
    "labels": sorted(label_keys),
    "comments": [texts[text] for text in packed(profile[13])],
}
print(json.dumps(figures))
