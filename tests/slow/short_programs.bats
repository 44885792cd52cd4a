#!/usr/bin/env bats
# The start of a new program wakes the daemon, which opens the file before it can be deleted.
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/daemon

teardown() {
    end_spawned
}

@test "programs that run for a millisecond and are deleted at once keep their names" {
    need_root
    cd "$BATS_TEST_TMPDIR"
    gcc -O2 -o original "$WORKLOADS/build_host/program.c"
    start_daemon
    grep -qs 'tp_name:.*sched_process_exec' "/proc/$DAEMON"/fdinfo/* || skip "this needs a build and a kernel with BPF"
    local round
    for round in $(seq 200); do
        cp original "short$round" && "./short$round" >/dev/null && rm "short$round"
        # Old programs keep the daemon from waking at each change, and space out the alarms.
        for _ in 1 2 3 4; do sleep 0.003; done
    done
    report_json | jq '[.rows[] | select(.image | test("/short[0-9]+$"))]' >rows
    assert_between "$(jq 'map(.samples) | add' rows)" 50 1000 "the programs' samples"
    assert_between "$(jq '100 * (map(select(.symbol == "compute").samples) | add) / (map(.samples) | add)' rows)" 60 100
}
