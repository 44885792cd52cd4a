#!/usr/bin/env bats
# When, who and how much: --timeline, --by, --absolute, stack: and state:.
# packages: jq
# shellcheck disable=SC2154,SC2030,SC2031 # run sets $stderr; each test has its own $SESSION

load lib/common
load lib/daemon
load lib/sessions

# The time zone is one in which it is now between 09:00 and 10:00, so the spike was last night.
setup_file() {
    export MIDNIGHT=$((($(date +%s) / 3600 - 9) * 3600))
    planted_spike "$MIDNIGHT" | make_session "$BATS_FILE_TMPDIR/spike"
    two_programs | make_session "$BATS_FILE_TMPDIR/two"
}

setup() {
    SESSION=$BATS_FILE_TMPDIR/spike
    export TZ=ZZZ$((MIDNIGHT / 3600 % 24))
    NIGHT=$(date -d "@$MIDNIGHT" +%F)
}

teardown() {
    end_spawned
}

use_two_programs() {
    SESSION=$BATS_FILE_TMPDIR/two
    TZ=UTC
}

# script_session <SCRIPT
script_session() {
    SESSION=$BATS_TEST_TMPDIR/session
    TZ=UTC
    make_session "$SESSION"
}

# The report with single blanks, and without the lines on the CPU and the events or last night's date.
table() {
    checked report "$@" | sed -E "/^(CPU:|Counted )/d; s/${NIGHT}T//g; s/[[:blank:]]+/ /g; s/^ //"
}

# query FILTER ARGUMENT...
query() {
    checked report --format=json "${@:2}" | jq -c "($1) | (.. | numbers) += 0" # jq 1.7 would keep "2.0"
}

# Within 2 s, threads sleep for 2.5 s and wait for the disk for 0.5 s.
waits() {
    cat <<'EOF'
stacks
event off-cpu 0 waits nanoseconds
image file /bin/app 0x1000 0x9000 aa11
symbol 0x2000 16 main
symbol 0x3000 16 poll
symbol 0x4000 16 fsync
symbol 0x5000 16 schedule
thread 7 7 /bin/app
state 1
weight 1250000000
sample 1 0x2000 0x3000 0x5000
at 1
sample 1 0x2000 0x3000 0x5000
state 2
weight 500000000
sample 1 0x2000 0x4000 0x5000
EOF
}

@test "three commands lead from last night to the container, the minute and the function" {
    run -0 table --timeline --since -12h --by container
    assert_contains "$output" $'03:12 240.000 2.000 2.000 03:12 billing\n03:12 168.000 1.400 1.400 03:12 web'
    assert_equal "${output##*Largest rises:}" $'\nsince until cores usually container\n03:12 03:14 1.400 0.200 web'

    assert_equal "$(table -l container:web --since 03:12 --until 03:14)" "samples % symbol name
14400 85.7143 compress
2400 14.2857 serve"

    run -0 table -l --absolute container:web '{' since:02:00 until:03:00 '}' '{' since:03:12 until:03:14 '}'
    assert_contains "${lines[0]}" "Old: recorded for 55m10s, between 02:00:00"
    assert_contains "${lines[1]}" "New: recorded for 2m, between 03:12:00"
    assert_equal "${output#*diff % symbol name}" "
0.200 1.400 +1.200 +600.0 (total)
0 1.200 +1.200 +++ compress
0.200 0.200 0 +0.0 serve"
}

@test "a pause is shown in every format, even within a step, and does not lower a rate" {
    assert_equal "$(table -n --timeline --slice 30m --since 01:00 --until 04:00 container:billing)" \
        "01:00 not recorded for 1h until 02:00
02:00 3600.000 2.000
02:30 3020.000 2.000
02:31 not recorded for 4m50s until 02:36
03:00 3600.000 2.000
03:30 not recorded for 30m until 04:00"
    assert_equal "$(query "[.duration_ns, .step_ns, (.gaps[] | (.time | fromdate) - $MIDNIGHT, .duration_ns),
        (.rows[] | .duration_ns, .cores)]" --timeline --slice 1h container:billing)" \
        "[5110000000000,3600000000000,9070,290000000000,3310000000000,2,1800000000000,2]"
    assert_equal "$(report --timeline --slice 2m --since 02:30 --until 02:38 --format=csv | cut -d, -f3,4,8)" \
        $'duration_ns,samples,cores\n70000000000,18900,2.7\n0,,\n120000000000,32400,2.7'
}

@test "idle time is not a pause, and counts in a rate" {
    script_session < <(two_programs | sed 's/^at 60/at 2\nidle 2\nat 6/')
    assert_equal "$(table -n --timeline | cut -c 18-)" "20 50000 50000
21 20000 20000
22 0 0 (idle)
23 0 0 (idle)
24 not recorded for 2s until 2023-11-14T22:13:26
26 30000 30000"
    assert_equal "$(query '[.duration_ns, .rows[0].per_second]' --by host)" "[5000000000,20000]"
    refused "(that time was recorded, and idle)" --since @1700000002 --until @1700000004
    refused "(nothing was recorded then)" --since @1700000004 --until @1700000006
}

@test "a short spike keeps its height and its minute in a long step" {
    SESSION=$BATS_TEST_TMPDIR/session
    { planted_spike "$MIDNIGHT" && printf 'at 32000\nsample 1 0x11000\n'; } | make_session "$SESSION"
    run -0 table --timeline container:web
    assert_contains "$output" "Steps of 10m; a peak is the busiest 1m of its step"
    assert_contains "$output" "03:10 264.000 0.440 1.400 03:12"
    assert_equal "$(query "[.rises[] | (.time | fromdate) - $MIDNIGHT, .duration_ns, .container]" \
        --timeline --by container)" '[11520,120000000000,"web"]'
    assert_equal "$(query .rises --timeline container:billing)" "[]"
}

@test "a rise counts by all of its samples, and noise is none" {
    script_session < <(
        printf '%s\n' "event cycles 1" "image file /bin/app 0x1000 0x9000 aa11" "thread 7 7 /bin/app"
        second=0
        for samples in 3 2 9 3 4 19 22 3 1 3; do
            printf 'at %d\nsample %d 0x2000\n' $((second++)) $samples
        done
    )
    assert_equal "$(query '[.rises[] | .duration_ns, .per_second, .usual_per_second]' --timeline)" "[2000000000,20.5,3]"
    assert_equal "$(query .rises --timeline --until @1700000005)" "[]"
}

@test "on a terminal a timeline has bars" {
    run -0 script -qec "stty cols 60; opreport --session-dir '$SESSION' -n --timeline --slice 2m \
        --since 03:10 --until 03:14 container:web" /dev/null
    assert_equal "$(grep -o '#*' <<<"$output" | awk '{ print length }' | xargs)" "3 21"
}

@test "--by gives a row for each combination of its keys" {
    use_two_programs
    assert_equal "$(report --by pid,COMM --by label:zone,cpu --format=csv | cut -d, -f2,4-8)" \
        "samples,percent,tgid,comm,label:zone,cpu
50,50.0,10,web,east,0
30,30.0,20,db,east,1
20,20.0,10,worker,east,1"
    assert_equal "$(query '[.rows[] | [.image, .samples]]' --by image comm:db)" \
        '[["/srv/db",18],["/gone/libc.so.6",7],["vmlinux",5]]'
    assert_equal "$(query '[.rows[] | [.symbol, .samples]]' --by symbol -i memcpy)" '[["memcpy",17]]'
    assert_equal "$(query '[.rows[] | [.tid, .symbol, .samples]]' -l --by tid -i memcpy,walk)" \
        '[[11,"walk",20],[10,"memcpy",10],[20,"memcpy",7]]'
    assert_equal "$(query '[.rows[] | .["label:none"], .samples]' --by label:none)" '[null,100]'
    assert_equal "$(report --by label:zone,comm --format=folded -i memcpy)" \
        $'east;db;scan;memcpy 7\neast;web;main;http::parse;memcpy 10'
}

@test "a difference of rates has both sides, and its old side may be empty" {
    local sides=('{' since:02:00 until:03:00 '}' '{' since:03:12 until:03:14 '}')
    assert_equal "$(query '[.old_duration_ns, .duration_ns, (.rows[] | select(.container == "web") |
        .old_weight, .weight, .old_cores, .cores)]' --by container "${sides[@]}")" \
        "[3310000000000,120000000000,662000000000,168000000000,0.2,1.4]"
    assert_equal "$(report --absolute --format=folded container:web "${sides[@]}")" \
        $'java;main;serve 2400 2400\njava;main;serve;compress 0 14400'
    run -0 --separate-stderr table -n -l --absolute stack:compress "${sides[@]}"
    assert_equal "${lines[-1]}" "0 1.200 +1.200 +++ compress"
    assert_contains "$stderr" "old side: its time was recorded, but no sample is selected"
    refused "old side: no samples" -l --absolute '{' since:00:00 until:01:00 '}' '{' '}'
}

@test "--absolute adds seconds and cores to the other views" {
    local spike=(-n --absolute container:web --since 03:12 --until 03:14)
    assert_equal "$(table "${spike[@]}")" "16800 100.000 168.000 1.400 java"
    assert_equal "$(table "${spike[@]}" --inclusive -i serve)" \
        "2400 14.2857 24.000 0.200 16800 100.000 168.000 1.400 serve"
    assert_contains "$(table "${spike[@]}" -c -i serve)" "14400 85.7143 144.000 1.200 compress"
}

@test "stack: selects by any function of a stack" {
    use_two_programs
    assert_equal "$(rows stack:http::parse)" "40 http::parse(char const*, int), 10 memcpy"
    assert_equal "$(rows 'stack:sc*,walk' stack-exclude:memcpy)" "20 walk, 18 scan, 5 sys_read"
    assert_equal "$(query '[.rows[] | [.comm, .samples]]' --by comm stack:main)" '[["web",50],["worker",20]]'
    assert_equal "$(query '[.rows[].samples]' --timeline --slice 1m stack:memcpy)" '[10,7]'
    refused "no samples are left by stack:nothing" -l stack:nothing
}

@test "waits go by state, as seconds and threads, and are folded in microseconds" {
    script_session < <(waits)
    assert_equal "$(table --by state | tail -n 3)" "samples % seconds threads state
2 83.3333 2.500 1.250 sleep
1 16.6667 0.500 0.250 disk"
    assert_equal "$(report --format=folded state:disk)" "app;main;fsync;schedule 500000"
    assert_equal "$(report --format=folded --by state state-exclude:disk,runnable)" "sleep;main;poll;schedule 2500000"
    assert_equal "$(query '[.rows[].seconds]' --timeline stack:poll)" "[1.25,1.25]"
    refused "state: takes running, sleep, disk and runnable, not 'D'" state:D
}

@test "each event has its own units" {
    script_session <<'EOF'
event block:block_rq_issue 1 requests hits
event alloc 0 allocations bytes
image file /bin/app 0x1000 0x9000 aa11
thread 7 7 /bin/app
sample 30 0x2000
at 1
count 1
state 4
weight 1048576
sample 3 0x2000
EOF
    assert_equal "$(table --by app 'event:block:*' | tail -n 2)" $'samples % hits hits/s app\n30 100.000 30 15.000 app'
    assert_equal "$(table --by app event:alloc | tail -n 2)" \
        $'samples % bytes bytes/s app\n3 100.000 3.0 MiB 1.5 MiB app'
    assert_equal "$(query '[.rows[] | [.cores, .per_second]]' --by app)" "[[null,15],[null,1572864]]"
}

@test "an event that only some of the recordings have gets a notice, and its own rate" {
    script_session < <(waits)
    two_programs | sed 's/^at 60/at 9/' | make_session "$SESSION"
    run -0 --separate-stderr report --by host
    assert_contains "$stderr" "not every recording has off-cpu"
    run -0 --separate-stderr query '[.duration_ns, .rows[0].cores]' --by host event:off-cpu
    assert_equal "$output$stderr" "[2000000000,1.5]"
}

@test "JSON has the callers and callees of -c, and the addresses of -d" {
    use_two_programs
    assert_equal "$(query '.rows[] | [.samples, .inclusive_weight, (.callers, .callees | map([.symbol, .samples, .percent]))]' \
        -c -i http::parse)" '[40,50000,[["main",50,100]],[["memcpy",10,20]]]'
    assert_equal "$(query '.rows[] | [.address, .details]' -d -i walk)" \
        '["0x3000",[{"samples":20,"weight":20000,"percent":100,"address":"0x3020","file":null,"line":null}]]'
}

@test "what cannot be shown is refused, with a remedy" {
    refused "container, state, host and label:KEY, not 'pod'" --by pod
    refused "--by needs a key" --by ,
    refused "left by container:wbe (opreport --by container lists them)" container:wbe
    refused "a difference has no timeline" --timeline '{' '}' '{' '}'
    refused "use stack:FUNCTION" --timeline -c
    refused "--slice needs --timeline" --slice 1m
    refused "the pprof view does not take --timeline" --timeline --format=pprof
}

@test "a profile of the first release says that it lacks idle time" {
    SESSION=$BATS_TEST_TMPDIR/session
    cp -r "$BATS_TEST_DIRNAME/../fixtures/sessions/v1" "$SESSION"
    run -0 --separate-stderr report --timeline
    assert_contains "$stderr" "did not store idle time"
}

has_idle_step() {
    [ "$(query '[.rows[] | select(.samples == 0)] | length' --timeline)" -gt 0 ]
}

ends_with_pause() {
    [[ $(report -n --timeline --since -1h --slice 1s | tail -n 1) == *"not recorded"* ]]
}

@test "a daemon stores idle time, and not the time in which it is stopped" {
    need_root
    SESSION=$BATS_TEST_TMPDIR/session
    spawn sh -c 'while :; do :; done'
    local busy=$SPAWNED
    start_daemon --pid "$busy"
    wait_until report -n --by tgid
    kill -STOP "$busy"
    wait_until has_idle_step
    assert_equal "$(query .gaps --timeline)" "[]"

    control --stop
    local recorded
    recorded=$(query .duration_ns)
    wait_until ends_with_pause
    assert_equal "$(query .duration_ns)" "$recorded"
    control --start
    kill -KILL "$busy"
    assert_equal "$(query '.gaps | length' --timeline)" 1
}
