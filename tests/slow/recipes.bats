#!/usr/bin/env bats
# The recipes of doc/recipes.md, each on a program that has the fault.
# packages: gcc jq libc6-dbg postgresql util-linux

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/heap
load ../e2e/lib/recipes
load ../e2e/lib/runtimes
load ../e2e/lib/waits

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    # QUIT has the server end its children too.
    [ -z "${SERVER:-}" ] || { kill -QUIT "$SERVER" && wait_until has_ended "$SERVER"; }
    end_spawned
}

# Starts a server of the test's own, as $SERVER, which psql then reaches through a socket in ./data.
start_postgres() {
    local versions=(/usr/lib/postgresql/*/bin)
    PATH=${versions[-1]}:$PATH
    need_command initdb
    share_tmpdir
    install -d -o 65534 data
    export PGHOST=$PWD/data PGPORT=5432 PGUSER=test PGDATABASE=postgres
    as_nobody initdb --no-sync --auth=trust --username=test data >/dev/null
    spawn setpriv --reuid=65534 --regid=65534 --clear-groups postgres -D data -k "$PGHOST" -F \
        -c listen_addresses= -c log_lock_waits=on -c deadlock_timeout=100ms -c lc_messages=C 2>log
    export SERVER=$SPAWNED
    wait_until pg_isready -q
}

# Keeps the row locked until the server has logged a wait for it, and for two seconds more.
hold_row() {
    {
        echo "BEGIN; UPDATE orders SET paid = false; \\! touch locked"
        wait_until grep -q 'still waiting for' log
        sleep 2
        echo "COMMIT;"
    } | psql -q
}

@test "every recipe is run by a test" {
    local heading count=0
    while read -r heading; do
        grep -qF "run_recipe \"$heading\"" "$OP_SOURCE"/tests/*/*.bats || fail "no test runs \"$heading\""
        count=$((count + 1))
    done < <(sed -n 's/^## //p' "$OP_SOURCE/doc/recipes.md")
    [ $count -gt 0 ]
}

@test "a slow query: PostgreSQL's wait for a row's lock, for as long as its own log says" {
    need_bpf
    start_postgres
    psql -qc 'CREATE TABLE orders AS SELECT false AS paid'
    spawn hold_row
    wait_until test -e locked
    run_recipe "A slow query"
    logged=$(sed -En 's/.*acquired ShareLock on transaction .* after ([0-9]+).*/\1/p' log)
    grep -E '^postgres;.*;PostgresMain;.*PortalRun;.*;XactLockTableWait;.*;ProcSleep;.*epoll_.* [0-9]{7,}$' <<<"$output"
    assert_between "$(awk '$NF == "sleep" { print $2 }' <<<"$output")" 50 100 "the share of sleep"
    export SESSION=oprofile_data
    assert_between "$(jq -n "$(seconds stack:ProcSleep) * 100000 / $logged")" 95 105 "the wait, in % of the log's"
}

@test "a deadlock: its two threads and their functions, and none of the idle ones" {
    need_bpf
    cc -O2 -pthread -o bank "$WORKLOADS/recipes/bank.c"
    start_stuck ./bank
    PID=$SPAWNED run_recipe "A deadlock"
    assert_equal "$(sed -En 's/^[^;]*[0-9].*;start_thread;([a-z_]+);.* [0-9]{7,}$/\1/p' <<<"$output" | sort | xargs)" \
        "audit transfer"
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
