#!/usr/bin/env bats
# scripts/check-includes, on small made-up trees. scripts/lint runs it on the real one.
#
# packages: python3:python3

load lib/common

# source_file PATH HEADER...: writes a file that includes the headers.
source_file() {
    local path=$BATS_TEST_TMPDIR/$1 header
    shift
    mkdir -p "$(dirname "$path")"
    for header in "$@"; do echo "#include \"$header\""; done >"$path"
}

check_includes() {
    "$OP_SOURCE/scripts/check-includes" "$BATS_TEST_TMPDIR"
}

@test "includes that follow the table pass, and each one against it is named" {
    source_file libimage/live/process.c libimage/live/process.h libproc/maps.h libutil/io.h
    source_file tools/opreport/main.c tools/opreport/flags.h libexport/csv.h cli/cli.h
    run -0 check_includes
    assert_equal "$output" ""

    source_file libimage/elf/elf.c libutil/io.h libproc/maps.h
    source_file tools/ophelp/main.c tools/opreport/flags.h
    source_file libproc/maps.c ../cli/cli.h
    source_file cli/cli.h
    run -1 check_includes
    assert_equal "$output" "libproc/maps.c:1 includes cli/cli.h, which its folder may not use.
libimage/elf/elf.c:2 includes libproc/maps.h, which its folder may not use.
tools/ophelp/main.c:1 includes tools/opreport/flags.h, which its folder may not use."
}

@test "a cycle of folders fails, even if no two files use each other" {
    source_file daemon/model/a.c daemon/store/b.h
    source_file daemon/store/c.c daemon/model/d.h
    run -1 check_includes
    assert_contains "$output" "These folders use each other"
    assert_contains "$output" "daemon/store/c.c:1 includes daemon/model/d.h"
    assert_lacks "$output" "These files"
}

@test "a cycle of files fails, through sources as through headers" {
    source_file libutil/a.c libutil/a.h libutil/b.h
    source_file libutil/b.h libutil/c.h
    source_file libutil/c.c libutil/a.h
    run -1 check_includes
    assert_contains "$output" "These files use each other"
    assert_contains "$output" "libutil/b.h:1 includes libutil/c.h"
}
