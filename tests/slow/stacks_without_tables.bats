#!/usr/bin/env bats
# Records the programs whose unwind data is missing, partial or elsewhere: musl, 32-bit programs,
# glibc's clone calls, and separate debug files.
#
# packages: gcc gcc-multilib musl-tools binutils clang

load ../e2e/lib/common
load ../e2e/lib/stacks

OPTIMIZED=(-O2 -fomit-frame-pointer -fno-optimize-sibling-calls)

setup() {
    need_root
    [ "$(uname -m)" = x86_64 ] || skip "the programs are built for x86"
    cd "$BATS_TEST_TMPDIR" || return
}

build() {
    "$1" "${OPTIMIZED[@]}" "${@:2}" -o known "$WORKLOADS/stacks/known.c" -pthread 2>warnings ||
        fail "$(cat warnings)"
}

assert_scenes_are_whole() {
    local start='^known;[^;[]*;([^;]*;)*main'
    record -g ./known sorting signalled threaded reading asking_time "$@"
    assert_callers ';compare;leaf' "$start;sorting;[^ ]*;compare;leaf"
    assert_callers ';handler;leaf' "$start;signalled;[^ ]*;handler;leaf"
    assert_callers ';worker;leaf' '^known;[^;[]*;[^;]*;worker;leaf'
    assert_callers ';vfs_read' "$start;reading;[_a-z]*read;" 95
    assert_callers ';[_a-z]*clock_gettime' "$start;" 95
}

@test "stacks pass through musl, shared and static" {
    need_command musl-gcc
    build musl-gcc
    assert_scenes_are_whole
    build musl-gcc -static
    assert_scenes_are_whole
}

@test "a 32-bit program keeps the callers of its system calls, handlers and coroutines" {
    build gcc -m32
    assert_scenes_are_whole switching
    assert_callers ';vfs_read' ';__kernel_vsyscall;' 95
    assert_callers ';handler;leaf' ';__kernel_(rt_)?sigreturn;handler;leaf'
    assert_callers ';coroutine;leaf' '^known;makecontext;coroutine;leaf'
}

@test "the kernel's time in pthread_create keeps its caller, and a new thread is not truncated" {
    local compiler
    for compiler in gcc "gcc -m32" musl-gcc; do
        # shellcheck disable=SC2086 # the words are a command and its flag
        build $compiler
        record -g --frequency 4000 ./known starting_threads
        assert_callers ';kernel_clone' ';main;starting_threads;[_a-z]*pthread_create' 95
        assert_between "$(share . truncated)" 0 5 "the truncated share with $compiler"
    done
}

@test "frame pointers lead from a handler's alternate stack back to the thread's own" {
    build gcc -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer
    record -g ./known signalled_above
    assert_callers ';ringing;handler;leaf' ';main;signalled_above;(interrupted;|.*setitimer)'
}

# Only its unwind data leads out of this function, which keeps its caller's stack pointer in rbx.
build_with_debug_frame() {
    cat >hidden.s <<'END'
    .cfi_sections .debug_frame
    .globl hidden
    .type hidden, @function
hidden:
    .cfi_startproc
    push %rbx
    .cfi_def_cfa_offset 16
    .cfi_offset %rbx, -16
    mov %rsp, %rbx
    .cfi_def_cfa_register %rbx
    and $-64, %rsp
    call *%rdi
    mov %rbx, %rsp
    pop %rbx
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .size hidden, . - hidden
    .fill 300, 1, 0xcc
    .section .note.GNU-stack, "", @progbits
END
    cat >main.c <<'END'
#include "burn.h"
void hidden(void (*)(void));
FRAME static void leaf(void) { burn(200); }
int main(void) { hidden(leaf); return 0; }
END
    gcc "${OPTIMIZED[@]}" -g -fno-asynchronous-unwind-tables -I"$WORKLOADS/stacks" "$@" \
        -o program main.c hidden.s
}

assert_passes_hidden() {
    record -g ./program
    assert_callers ';leaf' '^program;_start;.*;main;hidden;leaf'
}

@test "a .debug_frame that is compressed with zstd is used" {
    build_with_debug_frame
    objcopy --compress-debug-sections=zstd program
    assert_contains "$(readelf -t program | grep -A4 debug_frame)" ZSTD
    assert_passes_hidden
}

@test "the .debug_frame of a separate debug file is used, but not another build's" {
    local id
    for id in sha1 none; do
        build_with_debug_frame -Wl,--build-id=$id
        mkdir -p .debug
        objcopy --only-keep-debug --compress-debug-sections=zstd program .debug/program.debug
        objcopy --strip-debug --add-gnu-debuglink=.debug/program.debug program
        assert_passes_hidden

        mv program stripped
        build_with_debug_frame -Wl,--build-id=$id -O1
        objcopy --only-keep-debug program .debug/program.debug
        mv stripped program
        record -g ./program
        assert_callers ';leaf' '^program;\[truncated\];hidden;leaf'
    done
}

@test "hardly any of clang's stacks is truncated" {
    need_command clang++
    printf '#include <regex>\nint main() {}\n' >deep.cpp
    record -g clang++ -fsyntax-only deep.cpp
    assert_between "$(share . truncated)" 0 5 "the truncated share"
}

@test "the largest --stack-size, which the kernel shortens, is extended too" {
    build gcc
    record -g --stack-size=64K ./known deep_and_wide
    assert_between "$(share ';leaf' truncated)" 0 0 "the truncated share"
}
