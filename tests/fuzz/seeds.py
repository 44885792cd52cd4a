"""seeds.py BUILD FOLDER: writes a few valid inputs for each fuzz target, in FOLDER/TARGET/."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path
from struct import pack, unpack_from

HERE = Path(__file__).resolve().parent
BUILD, FOLDER = map(Path, sys.argv[1:])
SAVED_PROCESSES = Path(__file__).parents[1] / "fixtures" / "runtimes"

MAPS = (
    "55d0c0000000-55d0c0001000 r-xp 00001000 fe:01 1234    /bin/a b (deleted)\n"
    "7f0000000000-7f0000010000 rwxp 00000000 00:00 0 \n"
    "7ffc00000000-7ffc00002000 r-xp 00000000 00:00 0       [vdso]\n"
)
TEXTS = {
    "commands": [
        'add_mapping "a \\"b\\" \\\\" 0x1000 0x2000 pid=7 image=vm file="x y" line=3 time=99\r\n',
        "remove_mapping a000 b000 boot=0badcafe born=12 layout=ff # note\nmove_mapping 0x1 0x2\n",
        "\ufeffdump id=mine\nstart\nSTOP\ndo_jitconv",
    ],
    "perf_map": [
        "10 8 f\n0x20 0XA int a.B.c(int)\r\n# note\n\ufeff30 4 py::K.f:/a.py\r40 1 last",
        "1 1 JS:*get x /my app/a.js:3:9\n2 1 LazyCompile:~f file:///a.js:7\n",
    ],
    "pypy_log": [
        "[b2] {jit-backend-addr\n"
        "Loop 1 (f;/a.py:2-4~#12 FOR_ITER) has address 0x15 to 0x18 (bootstrap 0x10)\n"
        "   function: 0x10\n   end: 0x20\n[b3] jit-backend-addr}\n"
        "bridge out of Guard 0x7f has address 0x30 to 0x38\njump target: 0x30\nend: 0x40\n"
    ],
    "sdt_operands": [
        "-4@%eax 8@16(%rsp) 1@-96(%rbp,%rax,8) -4@4+counter(%rip) 8f@%xmm0 2@$-5 1@%ah 4@%fs:8",
        "8@x0 -4@[sp, 12] 4@[x1, w2, sxtw 2] 8@[x0, #:lo12:counter] -1@-3 4f@w3",
    ],
    "memory_map": [MAPS],
    "kallsyms": [
        "ffffffff81000000 T _stext\nffffffff81000010 t __pfx_f\nffffffff81000020 T f\n"
        "ffffffff81000020 W __f\nffffffff81000100 D data\nffffffff81001000 T _etext\n"
        "ffffffffc0001000 t g\t[mod]\nffffffffc0000000 t init_module\t[mod]\n"
        "ffffffffc0002000 d state\t[mod]\nffffffffc0100000 t bpf_prog_1_a\t[bpf]\n"
        "ffffffffc0200000 t ftrace_trampoline\t[__builtin__ftrace]\n"
    ],
    "proc": [
        "proc/7/maps\n" + MAPS,
        "proc/7/stat\n7 (a) b\n) S " + " ".join(map(str, range(1, 50))) + "\n",
        "proc/7/status\nName:\ta\nUid:\t1\t2\t3\t4\nGid:\t5\t6\t7\t8\nNSpid:\t7\t1\n",
        "proc/7/cgroup\n3:cpu,perf_event:/a\n1:name=systemd:/b\n0::/c/d.scope\n",
        "proc/modules\nmod 16384 1 other, Live 0xffffffffc0000000 (OE)\nb 1 0 - Loading 0x0\n",
        "proc/cpuinfo\nprocessor\t: 0\nmodel name\t: Model T\ncpu MHz\t\t: 2000.5\n",
        "sys/devices/system/cpu/online\n0-3,8,10-11\n",
    ],
    "specifications": [
        "tgid:1,2\ntid:3\ncpu:0-3\nevent:cycles\ncount:1000\nunit-mask:0x1\nlib*.so,a\\,b",
        "comm:a*\n{\nsession:previous\nsince:-5m\n}\n{\nlabel:a=b\nuntil:14:30:05\n}",
        "since:2023-11-14T10:00:00.5+01:00\nuntil:@1700000000.25\nhost:h\ncgroup:/a\ncontainer:ab",
        "since:2023-11-14\nuntil:now\narchive:a\nimage:a\nlib-image:b\nimage-exclude:c",
    ],
    "requests": [
        "/api/v1/report?symbols&format=json&since=-5m&spec=comm:web,db&sort=symbol&threshold=1"
        "\nlocalhost:4047\nBearer 0123456789abcdef",
        "/api/v1/report?by=container,label:zone&timeline&slice=1m&absolute&until=now\n[::1]:1\nx",
        "/api/v1/report?format=pprof&spec=stack:main&split=cpu&demangle=none&frames=source",
        "/api/v1/report?format=html&spec=event:cycles&inline=1&spec=image:/srv/web\n127.0.0.1.",
        "/api/v1/report?callgraph&debug-info&format=csv&merge=lib&spec=state:sleep&root=/&token",
        "/api/v1/report?details&xml&exclude-symbols=a*&spec=session:../x&spec=archive:.",
        "/api/v1/page?spec={&spec=until:@1700000001&spec=}&spec={&spec=session:c*&spec=}&by=app",
        "/api/v1/lines?function=handle&image=[python]&spec=event:waits",
        "/api/v1/sessions?spec=host:example&since=2023-11-14T10:00 02:00",
        "/debug/pprof/profile?seconds=15&spec=event:cpu-clock",
        "/metrics",
    ],
    "settings": [
        "# note\r\nSESSION_DIR = '/a b'\rCHOSEN_EVENTS_0=cycles\nchosen_events_1=\"a:1\"\n"
    ],
    "flags": [
        "cycles:100000:0x1:1:0,cpu-clock,sdt:libz:zlib:inflate*",
        "CPU_CLK_UNHALTED:60:0:100000:0:1:1,",
        "libpython3*:python:gc__*",
        "sched:sched_switch:7:k, uprobe:./a:vm::run<int, long>(int, char):3",
        "/user-7.slice/kubepods-pod" + "0" * 32 + ".slice/crio-" + "a" * 64 + ".scope",
        "1.5GiB",
        "1h30m",
    ],
    "names": [
        "_ZNSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS5_EE5clearEv@plt",
        "_ZN4core3fmt5write17h0123456789abcdefE.llvm.1",
        "La/B$C;\n([[JLjava/lang/String;Z)I",
        "é\x1b[0m\u202e\U0001f525\n\x85",
    ],
}


def output(*command, given=None):
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def words(*values):
    return pack(f"<{len(values)}Q", *values)


def halves(*values):
    return pack(f"<{len(values)}I", *values)


def padded(text):
    return text + bytes(8 - len(text) % 8)


def images(scratch):
    common = ["-O2", "-fPIC", "-shared", "-nostdlib", "-I", HERE.parent.parent, HERE / "program.c"]
    small = "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16,-z,common-page-size=16"

    def build(compiler, *flags):
        output(compiler, *common, small, "-Wl,--build-id", *flags, "-o", scratch / "image")
        return (scratch / "image").read_bytes()

    plain = [build("cc"), build("cc", "-m32"), build("cc", "-s", "-fcf-protection")]
    debug = [build("cc", "-gdwarf-4"), build("cc", "-g", "-gz"), build("clang", "-gdwarf-5")]
    return {"elf": plain, "sdt_notes": plain, "dwarf": debug}


def go_table():
    """One function of 32 bytes, whose second half is an inlined call."""
    values = bytes([0, 2, 4, 32, 28, 0, 2, 32, 0, 22, 32, 0, 0, 16, 2, 16, 0])
    function = halves(0, 0, 0, 0, 1, 6, 9, 3, 0, 1, 4 << 24, 0, 0, 12, 0, 0, 0, 72)
    parts = [halves(0, 7, 0, 0), b"main.f\0main.g\0", halves(0), b"f.go\0", values]
    offsets = [72 + sum(map(len, parts[:count])) for count in range(1, 6)]
    header = halves(0xFFFFFFF1, 0x08010000) + words(1, 1, 0, *offsets)
    return header + b"".join(parts) + halves(0, 12, 32) + function


def frame_entries():
    def entry(body):
        return halves(len(body)) + body

    # The frame is at rsp + 8, and then at rbp + 16; later rows use expressions.
    common = entry(halves(0) + b"\1zR\0\1\x78\x10\1\x1b" + bytes.fromhex("0c0708 9001 0000"))
    program = "41 0e10 8602 43 0d06 0a 44 0c0708 0b 44 0f03767806 44 1006027600 0710"
    function = halves(len(common) + 4) + pack("<ii", -0x400 - len(common) - 8, 64) + b"\0"
    return common, entry(function + bytes.fromhex(program))


def unwinding_record():
    data = b"".join(frame_entries()) + halves(0)
    return words(len(data), 0, len(data)) + data


def loaded_module():
    common, function = frame_entries()
    code_at, frames_at = 24, 24 + 64
    index = bytes.fromhex("011b033b") + halves(frames_at - 4, 1, code_at, frames_at + len(common))
    code = bytes.fromhex("55 4889e5 488b4508 eb40 c9 c3").ljust(64, b"\x90")
    return index.ljust(code_at, b"\0") + code + common + function


def walks():
    def place(offset, how, base):
        return pack("<iBBB", offset, how, base, 0)

    for index, machine, stack_pointer in (0, 62, 7), (1, 3, 4), (2, 183, 31):
        rule = b"\1" + halves(0) + place(16, 1, stack_pointer) + place(-8, 2, 32)
        rule += place(-16, 2, 32) + place(0, 0, 0)
        table = b"OPW1" + halves(machine, 0, 0, 1, 2, 0, 2, 1, 0x200 << 20) + rule
        stack = words(0x10010, 0x100, 0x10020, 0x300, 0x10040, 0x300)
        registers = words(2**33 - 1, *[0x10000] * 33)
        yield bytes([index]) + registers + b"\2" + words(0x100, 0x300) + stack + b"TABLE" + table


def jitdumps():
    def record(kind, body):
        return halves(kind, 16 + len(body)) + words(5) + body

    def load(name):
        return record(0, words(1, 0x1000, 0x1000, 0x50, 1) + name + b"\0" + b"\x90" * 0x50)

    lines = words(0x1000, 2, 0x1040, 3) + b"/app/a.js\0" + words(0x1048, 4) + b"\xff\0"
    source = halves(1, 1) + words(0x1000) + halves(2) + b"A.java\0inlined\0"
    source += halves(1, 10, 2, 0, 11, 1, 2, 0, 12, 1, 0)
    for padding in 0, 0xDEADBEEF:
        yield b"".join(
            [
                halves(0x4A695444, 1, 40, 62, padding, 1) + words(0, 0),
                record(2, lines) + record(4, unwinding_record()) + load(b"JS:*f /app/a.js:3:9"),
                record(0x4F500002, source) + load(b"int A.f()"),
                record(1, words(1, 0, 0x1000, 0x2000, 0x50, 1)),
                record(0x4F500001, halves(1, 0) + words(0x2000, 0x50)),
            ]
        )


SESSION = b"""label role web
stacks
event cpu-clock 1000
event cycles 0
image file /bin/app 0x1000 0x2000 abcd 10 20
symbol 0x1000 16 main
symbol 0x1010 16
image kernel vmlinux 0xffff0000 0xffff1000
symbol 0xffff0000 16 schedule
image anon anon 0x9000 0xa000
thread 42 43 /bin/app
at 1
line 0 0 3 a.js inlined
range 0x9000 0x9010 compiled [jit] a.js 2
sample 2 0x1001 0x1011 0xffff0001
sample 2 0x1001 0x9001
counter 0 3
at 3
count 1
cpu 1
range 0x9008 0x9020 again
sample 1 0x9009 0x9100
"""


def plain_frames(path):
    stored, frames = path.read_bytes()[16:], []
    while stored:
        kind, codec, later_version, size = unpack_from("<HBBI", stored, 4)
        payload = stored[32 : 32 + size]
        payload = output("zstd", "-dc", given=payload) if codec else payload
        frames.append(bytes([kind if later_version else kind | 0x80]) + stored[16:24] + payload)
        stored = stored[32 + size :]
    return b"FRAME".join(frames)


def segments(scratch):
    output(BUILD / "tests/make-session", scratch, given=SESSION)
    made = plain_frames(next(scratch.glob("*.opseg")))
    fixtures = HERE.parent / "fixtures/sessions"
    stored = [plain_frames(path) for path in sorted(fixtures.glob("v?/samples/current/*1.opseg"))]
    seeds = [b"\x41\0" + made, b"\xa2\0" + made, b"\x1d\0" + made + b"SEGMENT" + made]
    seeds.append(b"\1\xc0" + made + b"SEGMENT" + made)
    return seeds + [options + each for each in stored for options in (b"\1\5", b"\2\x0a")]


def vmprof_profiles(scratch):
    maker, path = HERE.parent / "workloads/import/make_vmprof.py", scratch / "profile"
    for kind in ("0", "0", "pypy"), ("6", "7", "cpython"), ("6", "12", "pypy"):
        output(sys.executable, maker, path, *kind, "1230")
        yield path.read_bytes()
    yield gzip.compress(path.read_bytes(), mtime=0)


def perf_recordings():
    def record(kind, body, misc=2):
        return pack("<IHH", kind, misc, 8 + len(body)) + body

    def text(value):
        return halves(len(padded(value))) + padded(value)

    # Identifier, address, thread, time, chain, CPU, period, and the user's registers and stack.
    fields = 1 << 16 | 1 | 2 | 4 | 32 | 128 | 256 | 1 << 12 | 1 << 13
    attr = halves(1, 128) + words(0, 1000, fields, 0, 1 << 18, 0, 0, 0, 0, 3, 16, 0, 0, 0, 0)
    thread = halves(7, 7)
    trailer = thread + words(5, 0, 9)
    mapping = thread + words(0x1000, 0x1000, 0)
    records = [
        record(3, thread + padded(b"app") + trailer, 1 << 13),
        record(1, mapping + padded(b"/bin/app") + trailer),
        record(10, mapping + words(1, 2, 3) + halves(5, 2) + padded(b"/bin/app") + trailer),
        record(7, thread + thread + words(5) + trailer),
        record(9, words(9, 0x1001) + thread + words(6, 0, 1000, 1, 0x1001, 2, 1, 2, 8, 0, 8)),
        record(2, words(9, 3) + trailer),
        record(17, words(0x2000) + pack("<IHH", 16, 1, 0) + padded(b"bpf_prog") + trailer),
        record(68, b""),
    ]
    data = b"".join(records)
    build_id = record(67, halves(0) + bytes(range(24)) + padded(b"/bin/app"), 1 << 15)
    features = {
        2: build_id,
        3: text(b"host"),
        12: halves(1, len(attr)) + attr + halves(1) + text(b"cpu-clock") + words(9),
        29: words(1, 2, 3),
    }
    pipe = words(16) + record(64, attr + words(9)) + record(64, attr + words(10)) + build_id
    pipe += b"".join(record(80, words(number) + body) for number, body in features.items())
    yield pipe + data
    yield pipe + record(81, output("zstd", "-c", given=data))

    data_at = 104 + len(attr) + 16 + 8
    header = words(104, len(attr) + 16, 104, len(attr) + 16, data_at, len(data), 0, 0)
    header += words(sum(1 << number for number in features), 0, 0, 0)
    table, place = b"", data_at + len(data) + 16 * len(features)
    for body in features.values():
        table += words(place, len(body))
        place += len(body)
    yield header + attr + words(data_at - 8, 8, 9) + data + table + b"".join(features.values())


def optrace_table():
    first_block = 0x5000000  # where optrace.c puts the last part
    header = b"optrace\0" + halves(1, 0, 0, 0) + words(10**9) + halves(1, 1, 130, 32, 2, 1)
    lane = halves(0, first_block)
    parts = [header, halves(1, 0, 1, 2), b"\0puts\0libc.so.6\0", words(3, 4), lane, lane]
    return b"PART".join([*parts, words(5, 5, 100, 50)])


def collector_steps():
    steps = bytes.fromhex(
        "0a1101 011101 00001000 011101 01201000"  # exec, and map a file and anonymous memory
        "051101 002001 001101 000000"  # a range, and a sample in the file
        "0b2240 002201 020310 001000 061101"  # a fork, a sample with a chain, a new segment
        "002201 860402 00010203 0f0001 30 000001 010018 042240"  # registers, BPF, an exit
    )
    names = b"abcd\0" + bytes([1, 0, 64, 0, 0, 64, 0]) + b"f\0"
    return [bytes([callgraph]) + steps + b"ANSWER" + names for callgraph in range(3)]


def btf():
    strings = b"\0task\0id\0"
    types = halves(0, 1 << 24, 4, 32) + halves(1, 4 << 24 | 1, 8) + halves(6, 1, 32)
    return pack("<HBB", 0xEB9F, 1, 0) + halves(24, 0, len(types), len(types), 9) + types + strings


def main(scratch):
    seeds = {target: [text.encode() for text in texts] for target, texts in TEXTS.items()}
    seeds |= images(scratch) | {
        "collector": collector_steps(),
        "cfi": [bytes([machine]) + unwinding_record() for machine in range(3)],
        "btf": [btf()],
        "go_table": [go_table()],
        "unwind_walk": walks(),
        "jitdump": jitdumps(),
        "parser_answers": [
            b"\1\2\0" + words(5, 16, 32) + b"\1\3\0\0\0f\0a.js\0\1l\1c\1u\1\3why\0\0\4\1"
        ],
        "segments": segments(scratch),
        "derived_files": [bytes([options]) + b"\x80\0\1" for options in range(32)],
        "vmprof": vmprof_profiles(scratch),
        "perf_data": perf_recordings(),
        "runtime_memory": [path.read_bytes() for path in sorted(SAVED_PROCESSES.iterdir())],
        "runtime_description": [bytes(19) + b"\1d\1\2f\0a.py\0\3" + bytes([0, 0, 4, 8, 0, 5])],
        "optrace_table": [optrace_table()],
        "code_ranges": [loaded_module()],
        "instructions": [bytes.fromhex("53 488b1d10000000 ffd3 7402 c5f877 5b 488b0424 c3")],
    }
    for target, inputs in seeds.items():
        (FOLDER / target).mkdir(parents=True)
        for number, content in enumerate(inputs):
            (FOLDER / target / str(number)).write_bytes(content)


with tempfile.TemporaryDirectory() as temporary:
    main(Path(temporary))
