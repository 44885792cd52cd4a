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
        assert_equal "$(grep -vE 'samples were lost|stacks? .* truncated|process 30 has a notice' notices)" ""
    done
}

@test "segments of different formats in one folder give the rows that they give apart" {
    rows() { opreport --session-dir "$1" --format=jsonl 2>/dev/null | jq -c 'del(.export_us, .row)'; }
    mkdir -p old/samples/current mixed/samples/current
    cp "$FIXTURES"/sessions/v1-killed/samples/current/000000000[23].opseg old/samples/current
    cp old/samples/current/* mixed/samples/current
    for number in 1 2 3 4; do
        cp "$FIXTURES/sessions/v2/samples/current/000000000$number.opseg" \
            "mixed/samples/current/000000001$number.opseg"
    done
    rows old >apart
    rows "$FIXTURES/sessions/v2" >>apart
    rows mixed >together
    assert_between "$(wc -l <together)" 20 1000
    diff -u <(sort apart) <(sort together)
}

@test "a segment of a later format is left out with a notice" {
    cp -r "$FIXTURES/sessions/v2" session
    printf 'OPSEGMNT\x63\0\0\0\x9c\xff\xff\xff' >session/samples/current/0000000009.opseg
    run -0 opreport --session-dir session -l
    assert_contains "$output" "0000000009.opseg has format version 99"
    assert_contains "$output" "render page"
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
