#!/usr/bin/env bats
# Each release line of Node that can be followed.
#
# packages: python3 binutils
# conda: node18 nodejs=18
# conda: node20 nodejs=20
# conda: node22 nodejs=22
# conda: node24 nodejs=24
# conda: node25 nodejs=25
# conda: node26 nodejs=26

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/js/common

setup() {
    [ "$(uname -m)" = x86_64 ] || skip "V8 is followed only on x86-64"
    cd "$BATS_TEST_TMPDIR" || return
}

use() {
    NODE=$OP_TOOLS/node$1/bin/node
    need_command "$NODE"
}

# check_version NUMBER [FLAG]
check_version() {
    use "$1"
    check_exact_stack "$NODE"
    check_node "$NODE" "${@:2}"
}

# copy_library: sets $LIBRARY to a copy of Node's library, and $COPY to a command that runs it.
copy_library() {
    cp "${NODE%/bin/node}"/lib/libnode.so.* .
    LIBRARY=$(echo "$PWD"/libnode.so.*)
    COPY=(env "LD_LIBRARY_PATH=${NODE%/bin/node}/lib" "LD_PRELOAD=$LIBRARY" "$NODE")
}

@test "18" { check_version 18; }
@test "20" { check_version 20; }
@test "22" { check_version 22; }
@test "25" { check_version 25 --no-maglev-inlining; }
@test "26" { check_version 26 --no-maglev-inlining; }

@test "24, whose Maglev records neither lines nor inlined calls" {
    use 24
    check_exact_stack "$NODE" '/helper/d; s/maglev:24/maglev:0/'
    check_node "$NODE" --no-maglev-inlining
}

@test "Maglev's code gives the true stacks" {
    use 26
    check_stacks "$NODE" --max-opt=2 --no-maglev-inlining
}

@test "Node 26 with its perf map has one row for a function that was replaced on the stack" {
    use 26
    profile_stacks --jit "$NODE" "$WORKLOADS/jit/hot.js" 0.3
    assert_equal "$(report_json | jq '[.rows[] | select(.image == "[jit]" and (.symbol | test("^JS:.*hot /")))] | length')" 1
}

@test "a stripped library has its functions, and its builtins have names" {
    use 18
    copy_library
    strip "$LIBRARY"
    check_stacks "${COPY[@]}" --no-turbo-inlining
    grep -q ';Builtins_JSEntry;' "$FOLDED"
}

@test "a stripped library that hides its builtins gets native frames, and the reason" {
    use 24
    copy_library
    strip "$LIBRARY"
    profile_stacks -g --frequency 4000 "${COPY[@]}" "$KNOWN" shares 0.3
    assert_lacks "$(cat "$FOLDED")" JS:
    assert_contains "$(cat "$NOTICES")" "Node.js 24 (V8 13.6) is not followed"
    assert_contains "$(cat "$NOTICES")" "stripped of the symbols"
}

@test "an unknown version gets native frames, and a notice that names it" {
    use 26
    copy_library
    # The copy and its snapshot claim to have V8 14.9.
    python3 - "$LIBRARY" <<'END'
import re, subprocess, sys
path = sys.argv[1]
symbols = subprocess.check_output(["nm", "-D", path], text=True)
address = int(re.search(r"(\w+) D _ZN2v88internal7Version6minor_E", symbols)[1], 16)
headers = subprocess.check_output(["readelf", "-lW", path], text=True)
offset, start = (int(n, 16) for n in re.findall(r"LOAD +(\w+) (\w+)", headers)[-1])
library = bytearray(re.sub(rb"14\.6(?=\.\d+\.\d+-node)", b"14.9", open(path, "rb").read()))
library[address - start + offset] = 9
open(path, "wb").write(library)
END
    profile_stacks -g --frequency 4000 "${COPY[@]}" "$KNOWN" shares 0.3
    assert_lacks "$(cat "$FOLDED")" JS:
    assert_callers ';anon' ';node::Start;' 90
    assert_callers ';Builtins_CEntry' ';node::Start;' 70
    assert_contains "$(cat "$NOTICES")" "Node.js (V8 14.9) is not followed"
}
