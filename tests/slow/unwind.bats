#!/usr/bin/env bats
# What needs another architecture's compiler or libraries.
#
# packages: clang libc6-dev-arm64-cross libc6-i386 libpython3-dev libstdc++6 libssl-dev

load ../e2e/lib/common

@test "every row agrees with libdw, with no library left out" {
    [ "$(uname -m)" = x86_64 ] || skip "the foreign libraries are those of an x86-64 host"
    [ -e /usr/aarch64-linux-gnu/lib/libc.so.6 ] || skip "libc6-arm64-cross is not installed"
    run -0 "$OP_BUILD/tests/unit/libimage/unwind_libdw_test"
    assert_lacks "$output" skipped
    assert_contains "$output" libpython
}

build_variable() {
    make -s --no-print-directory -C "$OP_BUILD" --eval "print-variable: ; @echo \$($1)" print-variable
}

# With clang, because Debian's cross gcc cannot be installed beside gcc-multilib.
@test "every source file compiles for aarch64" {
    need_command clang
    [ -d /usr/aarch64-linux-gnu/include ] || skip "libc6-dev-arm64-cross is not installed"
    cd "$OP_SOURCE"
    local flags more
    read -ra flags <<<"$(build_variable WARNING_CFLAGS) $(build_variable JDK_CFLAGS)"
    # Debian's headers of the libraries that we use serve every architecture.
    read -ra more <<<"$(build_variable "filter-out config.h -I% -D% -include,\$(AM_CPPFLAGS)")"
    flags+=("${more[@]}" -idirafter /usr/include -idirafter "/usr/include/$(gcc -dumpmachine)"
        -include config.h -I"$OP_BUILD" -I. -Iclient/{opagent,opprobe,opresolve}
        -DOP_PKGLIBDIR='"/usr/lib/oprofiled"' -std=gnu11 -Werror -pipe -c -o /dev/null)

    # The call tracer and the heap's sampler are built only for x86-64, and the BPF programs for no CPU.
    find cli client daemon lib* sandbox tools -name '*.c' -not -path '*/optrace/*' -not -path '*/opheap/*' \
        -not -name '*.bpf.c' \
        >"$BATS_TEST_TMPDIR/sources"
    assert_between "$(wc -l <"$BATS_TEST_TMPDIR/sources")" 30 10000 "the number of sources"
    xargs -a "$BATS_TEST_TMPDIR/sources" -n 1 -P "$(nproc)" \
        clang --target=aarch64-linux-gnu -nostdlibinc -isystem /usr/aarch64-linux-gnu/include "${flags[@]}"
}
