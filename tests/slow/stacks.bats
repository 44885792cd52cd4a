#!/usr/bin/env bats
# Call stacks in other languages and through real runtimes.
#
# packages: rustc:rustc golang-go:go nodejs:node default-jdk-headless:javac
# conda: python313 python=3.13

load ../e2e/lib/common
load ../e2e/lib/stacks

setup() {
    need_root
    cd "$BATS_TEST_TMPDIR" || return
}

@test "Rust stacks reach the entry point" {
    need_command rustc
    rustc -C opt-level=2 -o known "$WORKLOADS/stacks/known.rs"
    record -g ./known
    assert_callers 'known::leaf' '^known;_start;.*;known::main;known::outer;known::inner;known::leaf'
}

build_go() {
    need_command go
    GOCACHE=$BATS_FILE_TMPDIR/go GOFLAGS='' go build -o known "$WORKLOADS/stacks/known.go"
}

GO_STACK='^known;runtime.goexit[^;]*;runtime.main;main.main;main.outer;main.inner;'

@test "Go stacks are exact" {
    build_go
    record -g ./known
    assert_callers ';main.mix ' "${GO_STACK}main.mix "
}

@test "Go stacks are exact without debug information too" {
    build_go
    objcopy --strip-debug known
    record -g ./known
    assert_callers ';main.mix ' "${GO_STACK}main.mix "
}

@test "Python functions appear in CPython's stacks under --jit" {
    local python=$OP_TOOLS/python313/bin/python3
    need_command "$python"
    record --jit -g --runtimes=none "$python" "$WORKLOADS/stacks/nested.py"
    assert_callers 'builtin_sum' ';_start;.*;py::outer.*;py::inner.*;py::leaf.*;builtin_sum' 99
}

@test "stacks pass through V8's code" {
    need_command node
    record --jit -g node --no-turbo-inlining "$WORKLOADS/stacks/nested.js"
    assert_callers 'leaf [^;]*nested.js' ';_start;.*;node::Start;.*outer [^;]*;[^;]*inner [^;]*;[^;]*leaf ' 95
}

@test "stacks pass through HotSpot's code" {
    need_command javac java
    javac -d . "$WORKLOADS/stacks/Nested.java"
    record --jit -g java -XX:+PreserveFramePointer -XX:-Inline Nested 500
    assert_callers 'Nested.leaf' '^java;[^[].*;JavaMain;.*Nested.leaf' 95
}
