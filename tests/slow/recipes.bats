#!/usr/bin/env bats
# The recipes of doc/recipes.md, each on a program that has the fault.
# packages: gcc

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/heap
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

@test "a leak: its line, its stack and its size, and the churn beside it" {
    need_heap
    cc -O2 -g -o server "$WORKLOADS/recipes/server.c"
    run_recipe "A leak"
    line=$(grep -n '/\* the leak' "$WORKLOADS/recipes/server.c" | cut -d: -f1)
    grep -A1 -m1 ' remember_session$' <<<"$output" | grep "server\.c:$line"
    bytes=$(sed -n 's/^server;.*;main;handle_request;remember_session //p' <<<"$output")
    assert_between "$bytes" 18000000 22000000 "the leaked bytes"
    assert_between "$(awk '$NF == "render_page" { print $2 }' <<<"$output")" 88 94 "the share of the churn"
}
