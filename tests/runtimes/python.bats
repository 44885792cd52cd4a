#!/usr/bin/env bats
# Each version of CPython that can be followed, and one that cannot.
#
# packages: python3 gdb gcc libc6-dev
# conda: python38 python=3.8
# conda: python39 python=3.9
# conda: python310 python=3.10
# conda: python311 python=3.11
# conda: python312 python=3.12
# conda: python313 python=3.13
# conda: python313t python-freethreading=3.13
# conda: python314 python=3.14
# conda: python314t python-freethreading=3.14
# conda: python315 python=3.15

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/python/common

setup() {
    need_bpf
    cd "$BATS_TEST_TMPDIR" || return
}

use() {
    PYTHON=$OP_TOOLS/python$1/bin/python
    need_command "$PYTHON"
}

check_version() {
    use "$1"
    need_command gdb
    diff <("$OP_BUILD/tests/workloads/python/print_layout" "$PYTHON") \
        <(gdb -batch -nx -x "$WORKLOADS/python/true_layout.py" "$PYTHON")
    check_python "$PYTHON"
}

@test "3.9" { check_version 39; }
@test "3.10" { check_version 310; }
@test "3.11" { check_version 311; }
@test "3.12" { check_version 312; }
@test "3.13" { check_version 313; }
@test "3.13, free-threaded" { check_version 313t; }
@test "3.14" { check_version 314; }
@test "3.14, free-threaded" { check_version 314t; }
@test "3.15" { check_version 315; }

@test "a stripped 3.9, which has no stack addresses to merge by" {
    use 39
    strip -o python "$PYTHON"
    PYTHONHOME=$OP_TOOLS/python39 check_python ./python
}

@test "threads that run copies of the bytecode have the right lines" {
    use 314t
    profile_stacks -g "$PYTHON" -S "$KNOWN" threads 0.3
    assert_burn_lines
}

@test "-X perf gives the same stacks, with no doubled frames" {
    use 313
    profile_stacks --jit -g "$PYTHON" -S "$KNOWN" shares,through_c 0.2
    assert_known_stacks heavy key
    assert_between "$(share ';burn' 'py::|anon')" 0 1 "the share with a trampoline"
}

@test "a function that another interpreter runs has its callers in the first" {
    use 314
    profile_stacks -g "$PYTHON" -c '
from concurrent import interpreters
def host(): interpreters.create().exec("def guest(): sum(i for i in range(4000000))\nguest()")
host()'
    assert_callers ';guest' ';<module>;host;.*;<module>;guest' 99
}

@test "3.8 gets native frames, and a notice that names it" {
    use 38
    profile_stacks -g "$PYTHON" -S "$KNOWN" shares 0.2
    assert_callers _PyEval_EvalFrameDefault ';_start;' 95
    assert_lacks "$(cat "$FOLDED")" burn
    assert_contains "$(cat "$NOTICES")" "CPython 3.8 is not followed"
    assert_contains "$(cat "$NOTICES")" "oldest version that can be followed is 3.9"
}

@test "a later version whose table of offsets has another form is refused by name" {
    use 314
    # The copy claims to be 3.16, and has the table of 3.14.
    python3 - "$PYTHON" <<'END'
import subprocess, sys
program = bytearray(open(sys.argv[1], "rb").read())
place = subprocess.check_output(["gdb", "-batch", "-nx", "-readnever", "-ex", "p/x &Py_Version", sys.argv[1]])
program[int(place.split()[-1], 16) + 2] = 16
open("python", "wb").write(program)
END
    chmod +x python
    PYTHONHOME=$OP_TOOLS/python314 profile_stacks -g ./python -S "$KNOWN" shares 0.2
    assert_lacks "$(cat "$FOLDED")" burn
    grep -E 'CPython 3\.16\.[0-9]+ is not followed.*table of offsets' "$NOTICES"
}
