#!/usr/bin/env bats
# Stripped Go programs: their names, lines and stacks, from Go's own table of functions.
#
# packages: golang-go:go lld binutils python3:python3
# conda: go-oldest go-nocgo=1.18
# conda: go-newest go-nocgo=1.26

load ../e2e/lib/common
load ../e2e/lib/stacks

setup() {
    need_root
    cd "$BATS_TEST_TMPDIR" || return
    export GOCACHE=$BATS_FILE_TMPDIR/cache GOFLAGS='' CGO_ENABLED=1 CC=cc
}

# build GO WORKLOAD [FLAG...]: makes ./unstripped, and ./stripped with the same code.
build() {
    need_command "$1"
    "$1" build "${@:3}" -o unstripped "$WORKLOADS/stacks/$2.go"
    strip -o stripped unstripped
}

# Before 1.21, Go's DWARF leaves out wrappers and has wrong lines for calls in files that use cgo.
assert_frames_match_dwarf() {
    local compared inlined different
    run -0 --separate-stderr python3 "$WORKLOADS/image/same_frames.py" unstripped stripped
    read -r compared inlined different <<<"$output"
    assert_between "$compared" 2000 1000000 "the number of addresses"
    assert_between "$inlined" 200 1000000 "the number of addresses in inlined code"
    assert_between "$different" 0 $((compared * $1 / 1000)) "the number of different answers"
}

MAIN='^stripped;runtime.goexit;runtime.main;main.main;'

# assert_whole_stacks MAYBE: MAYBE is "?" if the caller of a switch of stacks may be missing.
assert_whole_stacks() {
    local repeat="${MAIN}main.repeat"
    record -g ./stripped
    assert_callers ';main.leaf ' "$repeat;main.goDeep;(main.descend;){40}main.leaf "
    assert_callers 'runtime.asmcgocall;.*(c_leaf|stripped\+0x[0-9a-f]+) ' \
        "$repeat;main.callC;main._Cfunc_c_work;(runtime.cgocall;)$1runtime.asmcgocall;" 97
    assert_callers ';time.now;' "$repeat;main.readClock;time.Now;" 95
    assert_callers ';runtime.callers.func1' \
        "$repeat;main.listCallers;(runtime.callers;)$1runtime.systemstack;runtime.callers.func1" 97
    assert_between "$(share . truncated)" 0 3 "the share of truncated stacks"
}

@test "a program that Go linked with -s -w has its names, exact stacks, lines and symbols" {
    need_command go
    go build -ldflags='-s -w' -o stripped "$WORKLOADS/stacks/known.go"
    record -g ./stripped
    assert_callers ';main.mix ' "${MAIN}main.outer;main.inner;main.mix "

    run -0 opannotate --session-dir session.*/ --source
    assert_between "$(awk '/for i := uint64|sum = sum\*3/ { sum += $2 } END { print sum }' <<<"$output")" \
        80 100 "the share of the loop's two lines"
    address=$(checked opresolve -e stripped --symbol main.inner --format=json | jq -r .address)
    run -0 opresolve -e stripped --format=json "$address"
    assert_equal "$(jq -r '.frames[] | "\(.function) \(.file):\(.line)"' <<<"$output")" \
        "main.inner $WORKLOADS/stacks/known.go:13"
}

@test "stacks lead back to the goroutine from C, the vdso and the system stack" {
    build go switching
    assert_whole_stacks '?'
    assert_frames_match_dwarf 10
}

@test "the table is found in a position-independent program that Go linked" {
    build go known -buildmode=pie
    assert_frames_match_dwarf 10
}

@test "the table is found where lld leaves pointers to their relocations" {
    build go switching -buildmode=pie -ldflags='-extldflags=-fuse-ld=lld'
    assert_frames_match_dwarf 10
}

@test "programs for 32-bit x86 and for AArch64 have their lines too" {
    for architecture in 386 arm64; do
        GOARCH=$architecture CGO_ENABLED=0 go build -o unstripped "$WORKLOADS/stacks/known.go"
        GOARCH=$architecture CGO_ENABLED=0 go build -ldflags='-s -w' -o stripped "$WORKLOADS/stacks/known.go"
        assert_frames_match_dwarf 10
    done
}

@test "Go 1.18, the oldest whose table is read, has whole stacks" {
    build "$OP_TOOLS/go-oldest/bin/go" switching
    assert_whole_stacks '?'
    assert_frames_match_dwarf 10
}

@test "the newest Go has whole stacks, and exactly the frames of its DWARF" {
    build "$OP_TOOLS/go-newest/bin/go" switching
    assert_whole_stacks ''
    assert_frames_match_dwarf 0
}
