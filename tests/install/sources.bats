#!/usr/bin/env bats
# The tarball, and a clone in another place. They are built without optimisation, to save time.
# packages: git
# bats file_tags=serial

load lib/install

setup() {
    export CFLAGS=-O0
    cd "$BATS_TEST_TMPDIR" || return
}

unpack() {
    mkdir source
    tar -xf "$(tarball)" -C source --strip-components=1
}

assert_installed_demo() {
    copy_demo demo "$1"
    assert_demo env OP_BIN="$1/bin" demo/scripts/demo
}

@test "the tarball has every tracked file as it is, and nothing that a build left" {
    need_clone
    unpack
    git -C "$OP_SOURCE" ls-files -z >tracked
    while IFS= read -rd '' file; do
        cmp "$OP_SOURCE/$file" "source/$file"
        [ ! -x "$OP_SOURCE/$file" ] || [ -x "source/$file" ] || fail "$file is not executable"
    done <tracked
    assert_equal "$(cd source && find . ! -type d ! -path './build-aux/*' -printf '%P\n' |
        grep -vxFf packaging/tracked-files | LC_ALL=C sort | xargs)" \
        "Makefile.in aclocal.m4 config.h.in configure packaging/tracked-files"
}

@test "make distcheck passes" {
    make -s -C "$OP_BUILD" -j"$(nproc)" distcheck LIBTOOLFLAGS=--silent
}

@test "the tarball builds in place and installs, and the demo runs with the source gone" {
    need_root
    unpack
    # Whoever has the tarball needs no autotools.
    (cd source && ./configure --quiet --prefix="$BATS_TEST_TMPDIR/prefix" &&
        make -s -j"$(nproc)" install AUTOMAKE=false AUTOCONF=false ACLOCAL=false AUTOHEADER=false)
    rm -rf source
    assert_installed_demo prefix
}

@test "the demo runs in a clone with a space in its path, and then with that clone gone" {
    need_root
    need_clone
    git clone --quiet "$OP_SOURCE" "a clone"
    assert_demo "a clone/scripts/demo"
    assert_equal "$(checked git -C "a clone" status --porcelain)" ""
    make -s -C "a clone/build" install DESTDIR="$PWD/stage"
    rm -rf "a clone"
    assert_installed_demo stage/usr/local
}
