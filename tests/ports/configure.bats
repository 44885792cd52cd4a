#!/usr/bin/env bats
# Other systems' headers and libraries: each either builds, or configure says what is needed.
# packages: musl-tools:musl-gcc
# conda: glibc-rhel8 sysroot_linux-64=2.28

load ../e2e/lib/common

setup() {
    unset MAKEFLAGS MAKELEVEL MFLAGS
    export CONFIG_SHELL=/bin/sh
    cd "$BATS_TEST_TMPDIR" || return
}

configure() {
    "$OP_SOURCE/configure" --quiet --enable-werror --disable-dependency-tracking "$@"
}

need_environment() {
    [ -d "$OP_TOOLS/$1" ] || skip "needs $1 from conda-forge"
}

# Links this system's headers into root/usr/include, as Fedora lays them out: with no folder for the
# architecture, and with none for libiberty.
lay_out_as_fedora() {
    local multiarch
    multiarch=$(gcc -print-multiarch)
    mkdir -p root/usr/include
    cp -rsf /usr/include/"$multiarch"/* root/usr/include
    cp -rsn /usr/include/* root/usr/include || true
    rm -r root/usr/include/{libiberty,"$multiarch"}
    cp --remove-destination /usr/include/libiberty/{ansidecl,demangle,libiberty}.h root/usr/include
}

@test "with Fedora's layout of headers, the code that demangles compiles" {
    lay_out_as_fedora
    configure CPPFLAGS="-isysroot $PWD/root"
    run -0 make -s libimage/elf/demangle.lo CFLAGS=-H
    assert_contains "$output" "$PWD/root/usr/include/demangle.h"
}

@test "without demangle.h, configure names its package" {
    lay_out_as_fedora
    rm root/usr/include/demangle.h
    run -1 configure CPPFLAGS="-isysroot $PWD/root"
    assert_contains "$output" "needs libiberty's demangle.h: install libiberty-dev or binutils-devel"
}

@test "with musl, configure asks for glibc" {
    run -1 configure CC=musl-gcc
    assert_contains "$output" "needs glibc 2.30 or later"
}

@test "with the glibc of RHEL 8, configure asks for a later one" {
    need_environment glibc-rhel8
    run -1 configure CPPFLAGS="-isysroot $OP_TOOLS/glibc-rhel8/x86_64-conda-linux-gnu/sysroot"
    assert_contains "$output" "needs glibc 2.30 or later"
}

@test "without dpkg, scripts/bootstrap installs nothing and lists the packages" {
    mkdir bin
    ln -s "$(command -v bash)" "$(command -v cat)" "$(command -v dirname)" bin
    run -0 env PATH="$PWD/bin" "$OP_SOURCE/scripts/bootstrap"
    assert_contains "$output" "dnf install gcc"
    assert_contains "$output" binutils-devel
}
