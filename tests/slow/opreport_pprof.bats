#!/usr/bin/env bats
# --format=pprof, as Go's pprof reads it.
# packages: golang-go:go jq bsdutils:script
# shellcheck disable=SC2154 # run sets $stderr

load ../e2e/lib/common
load ../e2e/lib/sessions

setup() {
    need_command go
    cd "$BATS_TEST_TMPDIR" || return
    SESSION=$PWD/session
}

export_profile() {
    report --format=pprof -o profile.pb.gz "$@"
}

pprof() {
    PPROF_TMPDIR=$PWD go tool pprof "$@" profile.pb.gz
}

# "FLAT CUM NAME" for each function, joined by commas.
top() {
    pprof -top -nodefraction=0 "$@" | awk 'seen { printf "%s%s %s %s", comma, $1, $4, $6; comma = ", " }
        /flat%/ { seen = 1 }'
}

@test "pprof reads the counts, stacks, mappings and labels of an exact session" {
    two_programs | make_session "$SESSION"
    export_profile
    assert_equal "$(top -sample_index=samples)" \
        "40 50 http::parse, 20 20 walk, 18 30 scan, 17 17 memcpy, 5 5 sys_read, 0 70 main"
    assert_equal "$(top -tagfocus=tid=11)" "20000 20000 walk, 0 20000 main"
    assert_equal "$(top -sample_index=samples -tagfocus=comm=db -focus=memcpy)" "7 7 memcpy, 0 7 scan"
    run -0 pprof -top
    assert_contains "$output" $'File: web\nBuild ID: aa11\nType: cycles'
    assert_contains "$output" "Duration: 61"
    run -0 pprof -raw
    assert_contains "$output" "Period: 1000"
    assert_contains "$output" "0x30000000/0x30010000/0x0 /gone/libc.so.6 cc33 [FN]"
    assert_contains "$output" "(_ZN4http5parseEPKci)"
    assert_contains "$output" "0xffffffff81001010"
    assert_contains "$output" "cgroup:[/system.slice/web.service]"
    assert_contains "$output" "release:[41] zone:[east]"

    export_profile --split=cpu --until @1700000010
    assert_equal "$(top -sample_index=samples -tagfocus=cpu=0)" "40 50 http::parse, 10 10 memcpy, 0 50 main"
}

@test "each event has its measures, and generated code its lines, inlines and whole names" {
    make_session "$SESSION" <<EOF
label host mine
stacks
event cycles 1000
event faults 1
image anon anon 0x70000 0x80000
thread 7 7 /bin/app
line 0 0 3 inner.js inlined
line 0 1 20 outer.js
range 0x70000 0x70100 'Vec<T>::push(x)'
range 0x71000 0x71100 'red$(printf '\033[31m\377')'
sample 6 0x70010
count 1
sample 2 0x71010
counter 0 9
EOF
    export_profile
    assert_equal "$(top)" "6000 6000 inlined, 0 6000 Vec<T>::push(x)"
    assert_equal "$(top -sample_index=faults_samples)" '2 2 red\x1b[31m\xff'
    run -0 pprof -raw
    assert_contains "$output" "inlined inner.js:3"
    assert_contains "$output" "Vec<T>::push(x) outer.js:20"
    assert_contains "$output" "label_host:[mine]"
    assert_contains "$output" "Comment: 9 samples were lost"
}

@test "a recording has opreport's total, source lines, inlines and addresses that disassemble" {
    cat >hot.c <<'EOF'
#include <time.h>
static volatile long sink;
static inline __attribute__((always_inline)) void folded_in(void)
{
    for (long i = 0; i < 1000000; i++) sink += i;
}
__attribute__((noinline)) void outer(void) { folded_in(); }
int main(void) { while (clock() < CLOCKS_PER_SEC / 3) outer(); }
EOF
    cc -O1 -g -no-pie -o hot hot.c # the disassembler in Go's pprof relocates nothing
    operf -d "$SESSION" -g ./hot
    export_profile
    run -0 pprof -top -sample_index=samples -lines
    assert_contains "$output" "of $(total) total"
    assert_contains "$output" "Build ID: $(build_id hot)"
    assert_contains "$output" "folded_in $PWD/hot.c:5 (inline)"
    assert_contains "$output" "outer $PWD/hot.c:7"
    assert_contains "$output" "main $PWD/hot.c:8"
    run -0 pprof -disasm=outer -sample_index=samples
    grep -Eq '^ +[0-9]+ +[0-9]+ +[0-9a-f]+: ' <<<"$output" || fail "no instruction has samples: $output"
}

@test "pprof is not written to a terminal, and a closed pipe is no error" {
    two_programs | make_session "$SESSION"
    run -1 script -qec "opreport --session-dir session --format=pprof" /dev/null
    assert_contains "$output" "add -o profile.pb.gz"
    run -0 bash -c 'set -o pipefail; opreport --session-dir session --format=pprof | true'
}
