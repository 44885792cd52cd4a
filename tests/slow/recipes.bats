#!/usr/bin/env bats
# The recipes of doc/recipes.md, each on a program that has the fault.
# packages: gcc

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/recipes

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

@test "every recipe is run by a test" {
    local heading count=0
    while read -r heading; do
        grep -qF "run_recipe \"$heading\"" "$OP_SOURCE"/tests/*/*.bats || fail "no test runs \"$heading\""
        count=$((count + 1))
    done < <(sed -n 's/^## //p' "$OP_SOURCE/doc/recipes.md")
    [ $count -gt 0 ]
}

@test "too many system calls: the call, and the function that makes it" {
    need_tracepoints
    cc -O2 -o export "$WORKLOADS/recipes/export.c"
    run_recipe "Too many system calls"
    assert_between "$(awk '$NF ~ /write$/ && $2 > 90 { print $1; exit }' <<<"$output")" 1500 2000 "the calls of write"
    grep -E '^export;.*;main;put_row;put_field;[_a-zA-Z]*write [12][0-9]{3}$' <<<"$output"
}
