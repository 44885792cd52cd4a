#!/usr/bin/env bats
# What must not change once it is released: the libraries' symbols, and how old sessions read.
# packages: binutils:nm jq

load lib/common

FIXTURES=$OP_SOURCE/tests/fixtures

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

exported_by() {
    nm --dynamic --defined-only "$1" | awk '$2 != "A" { print $3 }' | LC_ALL=C sort
}

@test "each library exports the symbols of its list, and no others" {
    for library in "$OP_BUILD"/lib/.libs/*.so; do
        diff -u "$FIXTURES/symbols/$(basename "$library" .so).txt" <(exported_by "$library")
    done
}

@test "the libraries that programs link with keep their sonames" {
    for name in libopagent libopresolve; do
        assert_contains "$(readelf -d "$OP_BUILD/lib/.libs/$name.so")" "soname: [$name.so.1]"
    done
}

@test "a session of each format version gives the reports that it always has" {
    for session in "$FIXTURES"/sessions/v*; do
        "$FIXTURES/sessions/show" "$session" >shown 2>notices
        diff -u "$session/expected.txt" shown
        assert_equal "$(grep -vE 'samples were lost|stacks? .* truncated' notices)" ""
    done
}

version_of() {
    od --endian=little -An -tu4 -j8 -N4 "$1"/samples/current/0000000001.opseg | tr -d ' '
}

@test "every version up to the one that is written today has its session" {
    operf true
    newest=$(version_of oprofile_data)
    assert_between "$newest" 1 1000
    for version in $(seq "$newest"); do
        session=$FIXTURES/sessions/v$version
        [ -d "$session" ] || fail "format $version has no fixture; run tests/fixtures/sessions/add"
        assert_equal "$(version_of "$session")" "$version"
    done
}
