#!/usr/bin/env bats
# opserve as central servers see it: Go's pprof, Prometheus, and the rules of Parca and Pyroscope.
# packages: golang-go:go prometheus:promtool curl jq python3
# shellcheck disable=SC2154 # run and start_opserve set these variables

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/sessions
load ../e2e/lib/opserve

setup() {
    need_opserve
    cd "$BATS_TEST_TMPDIR" || return
    SESSION=$PWD/session
    export NO_PROXY=127.0.0.1
}

teardown() {
    end_spawned
    stop_opserve
}

figures() {
    checked python3 -B "$WORKLOADS/serve/check_pprof.py" "$@"
}

# serve_exact_session <SCRIPT: serves it as if its first second were the next, and it were being recorded.
serve_exact_session() {
    make_session "$SESSION"
    spawn python3 -c '
import fcntl, signal, sys
lock = open(sys.argv[1] + "/lock", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
print(1, file=lock, flush=True)
signal.pause()' "$SESSION"
    wait_until test -s "$SESSION/lock"
    FROZEN_TIME=1700000000 start_opserve_with_shim --session-dir "$SESSION"
}

# record_busy_program FLAG...: a daemon that samples a process which never rests, and an opserve.
record_busy_program() {
    need_root
    echo 'void spin(void) { for (;;); } int main(void) { spin(); }' | cc -o spinner -x c -
    spawn ./spinner
    start_daemon --pid "$SPAWNED" --events cpu-clock "$@"
    start_opserve --session-dir "$SESSION"
}

# manual_block FIRST_LINE: prints the block of doc/fleet.md that begins so.
manual_block() {
    awk -v first="$1" '$0 == first { inside = 1 } /^```/ { inside = 0 } inside' "$OP_SOURCE/doc/fleet.md"
}

# prometheus_has EXPRESSION: it has a value there.
prometheus_has() {
    promtool query instant "http://$prometheus" "$1" 2>/dev/null | grep -q '=>'
}

@test "go tool pprof scrapes a running daemon, and shows why a scrape is refused" {
    need_command go
    record_busy_program --callgraph
    export PPROF_TMPDIR=$PWD
    run -0 go tool pprof -top -seconds 2 "$url/debug/pprof/profile?token=$token"
    assert_contains "$output" $'File: spinner\n'
    assert_contains "$output" "Type: cpu"
    assert_contains "$output" "Duration: 2s"
    assert_between "$(awk '$NF == "spin" { print $2 + 0 }' <<<"$output")" 80 100 "the share of spin"
    assert_between "$(awk '$NF == "main" { print $5 + 0 }' <<<"$output")" 95 100 "the share of main"

    figures pprof.*.pb.gz --limits >scraped
    since=$(jq .start scraped)
    # On a very busy machine the daemon may write too late, and the profile then says so.
    grep -q "had been recorded and written" scraped ||
        assert_equal "$(jq '.totals[0]' scraped)" "$(total --since "@$since" --until "@$((since + 2))")"

    run -1 go tool pprof -top "$url/debug/pprof/profile?seconds=1"
    assert_contains "$output" "the token is missing or wrong"
}

@test "scrapes in a row keep Parca's rules, follow each other exactly, and may be empty" {
    # The program is not the first image that is met, yet its mapping must come first.
    serve_exact_session < <(
        printf '%s\n' "label app.kubernetes.io/name shop" "label 1st yes" stacks "event faults 1" \
            "event cpu-clock 1000 time nanoseconds" \
            "image file /lib/libc.so.6 0x1000 0x2000 cc33" "symbol 0x1000 16 memcpy" \
            "image file /srv/web 0x3000 0x4000 aa11" "symbol 0x3000 16 main" "thread 7 7 /srv/web web" \
            "sample 9 0x1000" "count 1" "sample 3 0x1000" "at 1" "sample 5 0x3000 0x1000" \
            "sample 2 0x3000" "at 3" "sample 1 0x3000"
    )
    scrape='/debug/pprof/profile?seconds=1'
    # These three share a connection.
    get "$scrape" -o first -o second -o third "$url$scrape" "$url$scrape"
    assert_equal "$(for file in first second third; do
        figures $file --limits | jq -c '[.start - 1700000000, .seconds, .types[1], .totals]'
    done)" '[0,1,"cpu/nanoseconds",[3,3000]]
[1,1,"cpu/nanoseconds",[7,7000]]
[2,1,"cpu/nanoseconds",[0,0]]'
    assert_equal "$(figures second --limits | jq -c '[.program, .labels]')" \
        '["/srv/web",["app","app_kubernetes_io_name","cgroup","comm","host","label_1st","pid","tid"]]'
    get "$scrape&spec=event:faults" -o faults
    assert_equal "$(figures faults --limits | jq -c '[.types[1], .totals, .comments]')" '["faults/count",[9,9],[]]'
    assert_contains "$(ask "/debug/pprof/profile?seconds=600&spec=event:wall")" "is not being recorded"
    report --format=pprof -o whole
    assert_equal "$(figures whole | jq -c '[.program, .totals]')" '["/srv/web",[9,9,11,11000]]'
}

@test "a scrape of wall time has the CPU's part, unless it asks for more" {
    serve_exact_session < <(
        printf '%s\n' "event cpu-clock 1000 running nanoseconds" "event off-cpu 1000 waiting nanoseconds" \
            "image file /srv/web 0x3000 0x4000 aa11" "thread 7 7 /srv/web web" "sample 2 0x3000" \
            "count 1" "state 1" "sample 5 0x3000"
    )
    for specs in "" "&spec=event:off-cpu" "&spec=event:wall" "&spec=event:wall&spec=comm:nobody"; do
        get "/debug/pprof/profile?seconds=1$specs" -o scraped
        figures scraped --limits | jq -r '"\(.types[1]) \(.totals[1])"'
    done >types
    assert_equal "$(xargs <types)" \
        "cpu/nanoseconds 2000 off-cpu/nanoseconds 5000 wall/nanoseconds 7000 wall/nanoseconds 0"
    get '/debug/pprof/profile?seconds=2' -o scraped
    assert_equal "$(figures scraped | jq -r '.comments[]')" "Only 1.0 s of this time had been recorded and written"
}

# 24,000 stacks of 300 functions with long names in two threads, and one stack that is 1,200 deep.
busy_machine() {
    seq -f 'label key%g value' 32
    printf '%s\n' stacks "event cpu-clock 1000" "image file /bin/app 0x1000 0x90000 aa11"
    awk 'BEGIN {
        for (f = 0; f < 300; f++) printf "symbol %d 256 f%0200d\n", 4096 + f * 256, f
        for (i = 0; i < 24000; i++) {
            if (i % 12000 == 0) printf "thread 7 %d /bin/app thread%d\n", 7 + i, i
            printf "sample %d", 1 + i % 3
            for (rest = i + 100000; rest; rest = int(rest / 2))
                printf " %d", 4096 + (rest % 2 + rest % 7 * 40) * 256 + i % 200
            print ""
        }
        printf "sample 500"
        for (i = 0; i < 1200; i++) printf " %d", 4096 + i % 300 * 256
        print ""
    }'
}

@test "a busy machine's scrape fits Pyroscope's limits, with each function's and thread's own time" {
    serve_exact_session < <(busy_machine)
    get '/debug/pprof/profile?seconds=1' -o fitted
    figures fitted --limits >fitted.json
    assert_contains "$(jq -r '.comments[]' fitted.json)" "of the samples are under [omitted]"
    assert_between "$(jq .samples fitted.json)" 8000 16000
    assert_equal "$(jq '.totals[0]' fitted.json)" "$(total)"
    assert_equal "$(jq -cS .functions fitted.json)" \
        "$(report -l --format=json | jq -cS '.rows | map({(.symbol): .weight}) | add')"
    assert_equal "$(jq -cS .comms fitted.json)" \
        "$(report --by comm --format=json | jq -cS '.rows | map({(.comm): .weight}) | add')"
}

@test "Prometheus scrapes with the manual's settings, and alerts when the daemon loses samples" {
    need_command prometheus promtool
    record_busy_program --callgraph --frequency 5000
    get /metrics -o counters
    promtool check metrics <counters

    echo "$token" >opserve-token
    manual_block '# oprofiled-rules.yml' >oprofiled-rules.yml
    manual_block '# prometheus.yml' | sed "s|targets: .*|targets: [\"${url#http://}\"]}]|" >prometheus.yml
    assert_contains "$(<prometheus.yml)" "${url#http://}"
    echo 'global: {scrape_interval: 500ms, evaluation_interval: 500ms}' >>prometheus.yml
    promtool check config prometheus.yml
    spawn prometheus --config.file prometheus.yml --storage.tsdb.path data \
        --web.listen-address 127.0.0.1:0 2>prometheus.log
    wait_until grep -qs 'Listening on' prometheus.log
    prometheus=$(sed -n 's/.*Listening on.* address=//p' prometheus.log)
    wait_until prometheus_has 'increase(oprofiled_samples_total[1m]) > 0 and oprofiled_sampling == 1'

    # The kernel's buffer overflows while the daemon stands still.
    lose_samples() {
        kill -STOP "$DAEMON"
        sleep 1
        kill -CONT "$DAEMON"
        prometheus_has 'ALERTS{alertname="ProfilerLosesSamples", alertstate="firing"}'
    }
    wait_until lose_samples
    stop_daemon
    wait_until prometheus_has 'ALERTS{alertname="ProfilerIsDown"}'
    wait_until prometheus_has "oprofiled_lost_samples_total == $(status_of lost)"
}
