#!/usr/bin/env bats
# Replays the registers and stack of every instruction of a program, against its true call stack.
# The program binds lazily, sorts through qsort, realigns its stack, takes a signal and uses the vdso.
#
# packages: gcc clang lld mold binutils musl-tools gcc-multilib binutils-gold:ld.gold
# The unit tests of the tables also read another architecture's C library:
# packages: libc6-arm64-cross

load lib/common

every_walk_is_exact() {
    [ "$(uname -m)" = x86_64 ] || skip "the stepper knows only x86-64"
    "$@" -O2 -Wl,-z,lazy -o "$BATS_TEST_TMPDIR/stepped" "$WORKLOADS/stacks/stepped.c"
    local exact short wrong
    read -r exact short wrong < <("$OP_BUILD/tests/unit/libimage/unwind_stepper" "$BATS_TEST_TMPDIR/stepped")
    assert_between "$exact" 1000 100000 "the number of exact walks"
    assert_equal "$short short, $wrong wrong" "0 short, 0 wrong"
}

@test "every instruction unwinds exactly: bfd" {
    every_walk_is_exact gcc -fuse-ld=bfd
}

@test "every instruction unwinds exactly: gold, not position-independent" {
    need_command ld.gold
    every_walk_is_exact gcc -fuse-ld=gold -no-pie
}

@test "every instruction unwinds exactly: clang and lld, which describes no PLT" {
    need_command clang ld.lld
    every_walk_is_exact clang -fuse-ld=lld
}

@test "every instruction unwinds exactly: mold" {
    need_command mold
    every_walk_is_exact gcc -fuse-ld=mold
}

@test "every instruction unwinds exactly: a PLT with landing pads" {
    every_walk_is_exact gcc -fcf-protection -Wl,-z,ibtplt
}

@test "every instruction unwinds exactly: a static program" {
    every_walk_is_exact gcc -static
}

@test "every instruction unwinds exactly: only a compressed .debug_frame" {
    every_walk_is_exact gcc -g -gz -fno-asynchronous-unwind-tables
}

@test "every instruction unwinds exactly: a program without any unwind data" {
    every_walk_is_exact gcc -fno-asynchronous-unwind-tables
    every_walk_is_exact clang -fno-asynchronous-unwind-tables -fno-unwind-tables
}

@test "every instruction unwinds exactly: musl, which has no unwind data" {
    need_command musl-gcc
    every_walk_is_exact musl-gcc
    every_walk_is_exact musl-gcc -static
}

# glibc's unwind data for its 32-bit memcpy misses a push, so a few walks are cut there.
@test "no walk of a 32-bit program is wrong, with or without unwind data" {
    [ -e /usr/lib32/libc.a ] || skip "gcc-multilib is not installed"
    local flag exact short wrong
    for flag in -pie -static -fno-asynchronous-unwind-tables; do
        gcc -m32 -O2 $flag -o "$BATS_TEST_TMPDIR/stepped" "$WORKLOADS/stacks/stepped.c"
        read -r exact short wrong < <("$OP_BUILD/tests/unit/libimage/unwind_stepper" "$BATS_TEST_TMPDIR/stepped")
        assert_between "$exact" 1000 100000 "the number of exact walks with $flag"
        assert_between "$short" 0 $((exact / 20)) "the number of short walks with $flag"
        assert_equal "$wrong" 0
    done
}
