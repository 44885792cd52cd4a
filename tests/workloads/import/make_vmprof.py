"""make_vmprof.py FILE VERSION FLAGS INTERPRETER [ADDRESS...]: writes a small profile.

It has 3 samples in leaf, called by root, and 1 in root. Each ADDRESS adds one in a native function.
"""

import struct
import sys

path, version, flags, interpreter = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
natives = [int(address, 16) for address in sys.argv[5:]]
rpython = interpreter == "pypy" and version >= 2
memory = flags & 1 or version == 3
ROOT, LEAF = (0x7 << 60 | code if version == 0 else code for code in (0x100, 0x200))


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def string(text):
    return words(len(text)) + text.encode()


def frame(code, line):
    if rpython:
        return [7 if code & 1 else 1, code]
    if interpreter == "pypy" and version == 0 and line != 13:
        return [code + 1]  # an interpreted frame
    return [line, code] if flags & 2 else [code]


def sample(entries):
    return b"\1" + words(1, len(entries), *entries, *[77] * (version >= 1), *[2048] * bool(memory))


data = words(0, 3, 0, 1000, 0)
data += b"\5" + struct.pack(">H", version) + bytes([flags] * (version >= 4)) if version else b"\4"
data += bytes([len(interpreter)]) + interpreter.encode()
if version >= 5:
    data += b"\6" + words(1_700_000_000, 0, 0) + b"\7" + string("os") + string("linux")
data += b"\2" + words(ROOT) + string("py:root:1:C:/app.py")
data += 2 * sample(frame(LEAF, 12) + frame(ROOT, 3)) + sample(frame(ROOT, 4))
# In a trace, the outermost function is there twice.
data += sample(
    [6, 0x9000, 3, LEAF, 3, ROOT, 1, ROOT] if rpython else frame(LEAF, 13) + frame(ROOT, 3)
)
for address in natives:
    data += sample(frame(address | 1, 0) + frame(ROOT, 5))
data += b"\2" + words(LEAF) + string("py:ns::leaf:10:C:/app.py")
data += b"\3" + (words(1_700_000_001, 0, 0) if version >= 5 else b"")
with open(path, "wb") as out:
    out.write(data)
