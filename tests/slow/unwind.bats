#!/usr/bin/env bats
# What needs another architecture's compiler or libraries.
#
# packages: libc6-arm64-cross libc6-i386 libpython3-dev libstdc++6 libssl-dev

load ../e2e/lib/common

@test "every row agrees with libdw, with no library left out" {
    [ "$(uname -m)" = x86_64 ] || skip "the foreign libraries are those of an x86-64 host"
    [ -e /usr/aarch64-linux-gnu/lib/libc.so.6 ] || skip "libc6-arm64-cross is not installed"
    run -0 "$OP_BUILD/tests/unit/libimage/unwind_libdw_test"
    assert_lacks "$output" skipped
    assert_contains "$output" libpython
}
