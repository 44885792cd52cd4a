#!/usr/bin/env bats
# Which samples opreport counts: specifications, times, sessions, and differences.
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/sessions

setup() {
    export TZ=UTC
    SESSION=$BATS_TEST_TMPDIR/session
    two_programs | make_session "$SESSION"
}

@test "a name selects a program with all that it ran, or a library wherever it ran" {
    assert_equal "$(total web)" 70
    assert_equal "$(total image:/srv/db)" 30
    assert_equal "$(total 'image:libc*')" 17
    assert_equal "$(total image:web lib-image:libc.so.6)" 10
    assert_equal "$(total image-exclude:web,vmlinux)" 25
    assert_equal "$(total -x)" 78
}

@test "processes, threads, CPUs, events and names of threads select" {
    assert_equal "$(total tgid:10)" 70
    assert_equal "$(total tid:11,20)" 50
    assert_equal "$(total cpu:0)" 50
    assert_equal "$(total cpu:0-3 tgid:all event:CYCLES count:1000 unit-mask:0x0)" 100
    assert_equal "$(total 'comm:work*')" 20
    assert_equal "$(total ' TID: 11 , 20,')" 50
}

@test "a cgroup includes those below it, and a container goes by the start of its id" {
    assert_equal "$(total cgroup:/system.slice)" 100
    assert_equal "$(total cgroup:/sys/fs/cgroup/system.slice/web.service/)" 70
    assert_equal "$(total cgroup:web.service)" 70
    assert_equal "$(total container:4f1c9d2b7a6e)" 30
    refused cgroup:/system cgroup:/system
    refused container:f1c9 container:f1c9
}

@test "symbols are chosen by raw name, readable name, bare name or glob" {
    for name in _ZN4http5parseEPKci 'http::parse(char const*, int)' http::parse 'http::*'; do
        assert_equal "$(rows -i "$name,walk")" "40 http::parse(char const*, int), 20 walk"
    done
    assert_equal "$(rows -e 'http*,mem*')" "20 walk, 18 scan, 5 sys_read"
}

@test "--since and --until cut at slices, without a gap or an overlap" {
    assert_equal "$(total --until @1700000001)" 50
    assert_equal "$(total --since @1700000001)" 50
    assert_equal "$(total --since 2023-11-14T22:13:21Z --until 22:14)" 20
    assert_equal "$(TZ=UTC-2 total 'since:2023-11-15 00:14')" 30
    assert_equal "$(total --since -9999d --until now)" 100
}

@test "an empty selection names the filter that emptied it, and the times covered" {
    local covers="the session covers 2023-11-14T22:13:20+0000 to 2023-11-14T22:14:21+0000"
    refused "no samples are left by tid:99; $covers" tgid:10 tid:99 cpu:0
    refused "no samples are left by cpu:0; $covers" tgid:20 cpu:0
    refused "no samples are left by image:db;" tgid:10 db
    refused "no samples are left by --include-symbols=nothing;" -l -i nothing
    refused "no samples with --since 2030-01-01T00:00:00+0000; $covers" --since 2030-01-01
    refused "old side: no samples are left by comm:x" -l '{' comm:x '}' '{' '}'
}

@test "bad input is refused in one line, and the output file is left alone" {
    echo precious >"$BATS_TEST_TMPDIR/out"
    refused "unknown specification 'thread:1'" thread:1 -o "$BATS_TEST_TMPDIR/out"
    refused "no samples" tid:1 -o "$BATS_TEST_TMPDIR/out"
    refused "no function is left by --include-symbols=x" -c -i x -o "$BATS_TEST_TMPDIR/out"
    assert_equal "$(cat "$BATS_TEST_TMPDIR/out")" precious
    refused "tgid: takes numbers" tgid:web
    refused "image: needs a value" image:
    refused "label: takes KEY=VALUE" label:east
    refused "'lunch' is not a time" --since lunch
    refused "must come before" --since -1m --until -5m
    refused "has no session 'typo'; session: may name current" session:current,typo
    refused "is not an archive" "archive:$BATS_TEST_TMPDIR"
    refused "--threshold takes a percentage" -t nan
    refused "--sort takes" -s size
    refused "--format takes text|json" --format=yaml
    refused "--debug-info needs symbols" -g
    refused "cannot be combined" -c -d
    refused "the csv view does not take --callgraph" -c --format=csv
    refused "XML holds no percentages" -X -a
    refused "a difference needs symbols" '{' '}' '{' '}'
    refused "with blanks around each brace" -l '{tid:1}' '{' '}'
    SESSION=$BATS_TEST_TMPDIR/nowhere refused "no profile in $BATS_TEST_TMPDIR/nowhere"
}

@test "without --session-dir it reads ./oprofile_data, and says so" {
    cd "$BATS_TEST_TMPDIR"
    mv session oprofile_data
    run -0 --separate-stderr opreport -n -x web
    assert_equal "$output" "       60 100.000 web"
    assert_equal "$stderr" "Using $(pwd -P)/oprofile_data/samples/ for samples directory."
}

@test "sessions of several hosts and builds merge by function, each counted once" {
    two_programs | sed '1i host other' | sed 's/release 41/release 42/; s/aa11/ee55/' |
        make_session "$BATS_TEST_TMPDIR/other"
    two_programs | make_session "$SESSION" saved
    local both=(--session-dir "$BATS_TEST_TMPDIR/other" --session-dir "$SESSION/")
    assert_equal "$(rows "${both[@]}" -x web)" "80 http::parse(char const*, int), 40 walk"
    assert_equal "$(total "${both[@]}" host:other)" 100
    assert_equal "$(total "${both[@]}" label:release=41,release=42 label:zone=east)" 200
    assert_equal "$(total "${both[@]}" label:release=42,zone=east)" 100
    refused label: "${both[@]}" label:release=42,zone=west
    assert_equal "$(total "session:current,saved,$BATS_TEST_TMPDIR/other")" 300
    assert_equal "$(total 'session:*' session-exclude:current)" 100
}

@test "one event at two rates is merged, with a notice" {
    two_programs | sed 's/cycles 1000/cycles 3000/' | make_session "$SESSION"
    run -0 --separate-stderr report --format=json
    assert_equal "$(jq -c '[.events[] | .samples, .weight]' <<<"$output")" "[200,400000]"
    assert_contains "$stderr" "cycles was sampled at different rates"
}

@test "a difference matches by symbol, across a rebuild in another folder" {
    make_session "$SESSION" old <<'EOF'
event cycles 500
image file /old/web 0x10000000 0x10010000 0123
symbol 0x10005000 0x100 _ZN4http5parseEPKci
symbol 0x10006000 0x100 walk
symbol 0x10007000 0x100 retired
image file /old/libc.so.6 0x30000000 0x30010000
thread 5 5 /old/web
sample 2 0x10005000
sample 2 0x10006000
sample 3 0x10007000
EOF
    run -0 report -l web '{' session:old '}' '{' '}'
    diff - <(tail -n +3 <<<"$output") <<'EOF'
samples  %        diff %    image name               symbol name
40       57.1429  +100.0000 web                      http::parse(char const*, int)
20       28.5714        0   web                      walk
10       14.2857  +++       libc.so.6                memcpy
0              0  ---       web                      retired
EOF
}

@test "two ranges of time are compared, as JSON and as folded stacks" {
    local sides=('{' until:@1700000001 '}' '{' until:@1700000002 '}')
    run -0 report -l --format=json "${sides[@]}"
    assert_equal "$(jq -c '[.rows[] | [.old_samples, .samples]]' <<<"$output")" "[[40,40],[0,20],[10,10]]"
    run -0 report --format=folded "${sides[@]}"
    assert_equal "${lines[2]}" "web;main;walk;walk;walk;walk 0 20"
}

@test "a damaged segment is reported, and the others are read" {
    two_programs | make_session "$SESSION"
    local segments=("$SESSION"/samples/current/*)
    truncate -s 40 "${segments[0]}"
    run -0 --separate-stderr total
    assert_equal "$output" 100
    assert_contains "$stderr" "${segments[0]##*/}"
}
