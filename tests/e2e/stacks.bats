#!/usr/bin/env bats
# Records programs whose stacks are known, and reads them back as folded stacks.
#
# packages: gcc g++ lld binutils python3 binutils-gold:ld.gold

load lib/common
load lib/stacks

OPTIMIZED=(-O2 -fomit-frame-pointer -fno-optimize-sibling-calls)
START='^known;_start;[^;]*;[^;]*;main'
# The dynamic loader calls read too, but not on /dev/zero.
READS_ZEROS=';vfs_read;(read_zero|[_a-z]*clear_user|rep_stos)'

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    local source=$WORKLOADS/stacks
    gcc "${OPTIMIZED[@]}" -c "$source/known.c"
    gcc -o known known.o -pthread -ldl
    gcc "${OPTIMIZED[@]}" -shared -fPIC -DNAME=small -DSIZE=200 -o small.so "$source/plugin.c"
    gcc "${OPTIMIZED[@]}" -shared -fPIC -DNAME=large -DSIZE=900 -o large.so "$source/plugin.c"
    gcc "${OPTIMIZED[@]}" -o generating "$source/generating.c"
}

setup() {
    need_root
    cd "$BATS_FILE_TMPDIR" || return
}

assert_scenes_are_whole() {
    record -g "$1" plain sorting signalled loading threaded
    assert_callers ';inner;leaf' "$START;plain;inner;leaf"
    assert_callers ';compare;leaf' "$START;sorting;qsort[^ ]*;compare;leaf"
    assert_callers ';handler;leaf' "$START;signalled;(raise|gsignal);[^ ]*;handler;leaf"
    assert_callers ';small;leaf' "$START;loading;small;leaf"
    assert_callers ';large;leaf' "$START;loading;large;leaf"
    assert_callers ';worker;leaf' '^known;[^;[]*;[^;]*;worker;leaf'
    assert_between "$(share ';leaf[; ]' truncated)" 0 0 "the truncated share"
}

link_with() {
    need_command "ld.$1"
    gcc "-fuse-ld=$1" -o "$BATS_TEST_TMPDIR/known" known.o -pthread -ldl
}

@test "stacks pass through qsort, a signal handler, dlopen and a thread: bfd" {
    assert_scenes_are_whole ./known
}

@test "the same under gold" {
    link_with gold
    assert_scenes_are_whole "$BATS_TEST_TMPDIR/known"
}

@test "the same under lld" {
    link_with lld
    assert_scenes_are_whole "$BATS_TEST_TMPDIR/known"
}

@test "a handler on an alternate stack is marked as cut, and --stack-size is not blamed" {
    run -0 --separate-stderr record -g ./known signalled_aside
    # shellcheck disable=SC2034 # assert_callers reads it
    FOLDED=$(echo "$BATS_TEST_TMPDIR"/session.*.folded)
    assert_callers ';handler;leaf' '^known;\[truncated\];'
    # shellcheck disable=SC2154 # run sets it
    assert_contains "$stderr" "alternate"
    # A sample in the page fault that first touches a page of the stack has no copy at all.
    local outran
    outran=$(sed -n 's/.* \([0-9]*\) outran the copy.*/\1/p' <<<"$stderr")
    assert_between "${outran:-0}" 0 4 "the number of stacks blamed on --stack-size"
}

@test "stacks pass through the vdso, and on into the kernel" {
    record -g ./known asking_time reading
    assert_callers ';clock_gettime;' "$START;(asking_time|reading);"
    assert_callers "$READS_ZEROS" "$START;reading;[_a-z]*read;.*;vfs_read"
}

@test "C++ stacks pass through virtual calls and an exception's cleanup" {
    need_command g++
    g++ "${OPTIMIZED[@]}" -o "$BATS_TEST_TMPDIR/known" "$WORKLOADS/stacks/known.cpp"
    record -g "$BATS_TEST_TMPDIR/known"
    assert_callers '::count;shop::leaf' "$START;shop::close<shop::Till>;shop::Drawer::count;"
    assert_callers '~Lock;shop::leaf' "$START;shop::close<shop::Till>[^;]*;shop::Lock::~Lock;"
}

@test "--callgraph=fp gives the kernel's chains, user and kernel parts" {
    gcc -O0 -fno-omit-frame-pointer -o "$BATS_TEST_TMPDIR/known" "$WORKLOADS/stacks/known.c" -pthread -ldl
    record --callgraph=fp "$BATS_TEST_TMPDIR/known" plain reading
    assert_callers ';leaf ' ';main;plain;inner;leaf '
    # The C library has no frame pointers, so only the function that makes the system call shows.
    assert_callers "$READS_ZEROS" ';main;[^;]+;.*;ksys_read;vfs_read'
}

@test "a stack larger than its copy is marked, and a larger copy holds it" {
    record -g --stack-size=8k ./known wide
    assert_callers ';leaf' '^known;\[truncated\];wide;inner;leaf'
    record -g --stack-size=60k ./known wide
    assert_callers ';leaf' "$START;wide;inner;leaf"
}

@test "the threads whose stacks outgrow the kernel's copy get the rest copied" {
    grep -q 'define HAVE_BPF' "$OP_BUILD/config.h" || skip "this build has no BPF program"
    record -g --runtimes=js ./known deep_and_wide
    assert_callers ';leaf' "($START;deep_and_wide|^known;[^;[]*;[^;]*);wider;wide;inner;leaf"
    assert_between "$(share ';leaf' ';main;')" 10 90 "the first thread's share"
}

@test "a coroutine's stack is whole, and its root and the signal trampoline have their names" {
    gcc -static -o "$BATS_TEST_TMPDIR/known" known.o -pthread 2>/dev/null
    record -g "$BATS_TEST_TMPDIR/known" switching signalled
    assert_callers ';coroutine;leaf' '^known;__start_?context;coroutine;leaf'
    assert_callers ';handler;leaf' ';(__restore_rt|__kernel_rt_sigreturn);handler;leaf'
}

@test "recursion is whole, and a depth limit is marked" {
    record -g ./known deep
    assert_callers ';leaf' "$START;deep(;recurse){101};leaf"
    record --callgraph=10 ./known deep
    assert_callers ';leaf ' '^known;\[truncated\](;recurse){9};leaf '
}

@test "a generated frame has the name that it had at the time" {
    record_generated reused
    assert_callers '_leaf' ';_start;.*;main;enter;[a-z_]*;[a-z]*_leaf'
    # A perf map has no times, so the change of name is only as exact as the moment it was read.
    assert_between "$(share ';first_leaf' ';first_code;')" 60 100 "the first name's share"
    assert_between "$(share ';second_leaf' ';second_code;')" 60 100 "the second name's share"
}

@test "a generated frame gets a name that comes late" {
    record_generated late
    assert_callers ';first_leaf' ';_start;.*;main;enter;late_code;first_leaf'
}

@test "no caller is invented for generated code without a frame pointer" {
    record_generated bare
    assert_callers ';first_leaf' '^generating;\[truncated\];[^;]*;first_leaf'
}

@test "at least 99% of a Python service's samples reach the entry point" {
    need_command /usr/bin/python3
    record -g /usr/bin/python3 "$WORKLOADS/stacks/busy.py" 1.5
    assert_between "$(share . '^[^;]*;_start;')" 99 100 "the share that reaches _start"
}
