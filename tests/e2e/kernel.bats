#!/usr/bin/env bats
# The kernel's own code on this machine. Modules and hotplug are in tests/vm.
# bats file_tags=serial

load lib/common
load lib/daemon
load lib/runtimes

setup_file() {
    for name in busy filter; do
        cc -O1 -pthread -o "$BATS_FILE_TMPDIR/$name" "$WORKLOADS/kernel/$name.c"
    done
}

setup() {
    need_root
    grep -q '^0*[1-9a-f].* _stext$' /proc/kallsyms || skip "kallsyms hides its addresses"
    PATH=$BATS_FILE_TMPDIR:$PATH
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

# Runs a command to its end, as $SPAWNED.
work() {
    spawn "$@"
    wait "$SPAWNED"
}

need_jit() {
    grep -qsx '[12]' /proc/sys/net/core/bpf_jit_enable || skip "BPF is not compiled here"
    filter "$1" 0 || skip "this kernel refuses the filter"
}

need_named_bpf() {
    need_jit trial
    grep -qsx 1 /proc/sys/net/core/bpf_jit_kallsyms || skip "BPF programs have no symbols here"
}

program_share() {
    share_where ".image == \"[bpf]\" and (.symbol | test(\"^bpf_prog_.*_$1\$\"))" "tgid:$2"
}

@test "a kernel address has the name that kallsyms gives it" {
    operf -d "$SESSION" busy kernel 0.3
    assert_between "$(share_where '.image == "vmlinux" and .kind == "kernel"')" 80 100
    local name address
    name=$(report_json | jq -r '.rows[0].symbol')
    address=$(opreport --session-dir "$SESSION" -d -i "$name" | awk '/^  [0-9a-f]+ / { print $1; exit }')
    # The "x" keeps awk from comparing the addresses as numbers.
    # shellcheck disable=SC2016 # the dollars are awk's
    run -0 awk -v at="x$address" '{ here = "x" $1 } here > at { next } here > best { best = here; names = "" }
        here == best { names = names " " $3 " " } END { print names }' /proc/kallsyms
    assert_contains "$output" " $name "
}

@test "--no-vmlinux makes the kernel one bucket" {
    start_daemon --no-vmlinux
    work busy kernel 0.2
    assert_share /no-vmlinux 80 100 "tgid:$SPAWNED"
}

@test "a --vmlinux that is not the running kernel is refused" {
    run -1 oprofiled --foreground --session-dir "$SESSION" --vmlinux "$BATS_FILE_TMPDIR/busy"
    assert_contains "$output" "not the running kernel"
}

@test "a --kernel-range that misses the kernel's text is ignored, with a notice" {
    start_daemon --kernel-range c0100000,c0400000
    work busy kernel 0.2
    assert_between "$(share_where '.image == "vmlinux"' "tgid:$SPAWNED")" 80 100
    assert_contains "$(daemon_log)" "--kernel-range is ignored"
}

@test "BPF programs loaded before and after the start each have their own name" {
    need_named_bpf
    spawn filter early 0.3 gate >loaded
    local early=$SPAWNED
    wait_until test -s loaded
    start_daemon
    touch gate
    wait "$early"
    work filter later 0.3
    assert_between "$(program_share early "$early")" 80 100
    assert_between "$(program_share later "$SPAWNED")" 80 100
}

@test "two recorders at once both name a BPF program" {
    need_named_bpf
    start_daemon
    SESSION=$PWD/second start_daemon
    work filter shared 0.3
    assert_between "$(program_share shared "$SPAWNED")" 80 100
    assert_between "$(SESSION=$PWD/second program_share shared "$SPAWNED")" 80 100
}

@test "beside our own BPF program a filter is sampled, and another tracing program gets a notice" {
    need_named_bpf
    need_bpf
    spawn filter tracer 0 gate >loaded
    wait_until test -s loaded
    start_daemon --callgraph=fp
    work filter beside 0.2
    assert_between "$(program_share beside "$SPAWNED")" 80 100
    run -0 opreport --session-dir "$SESSION"
    assert_contains "$output" "another tool has a tracing BPF program loaded"
}

@test "operf names its command's BPF program" {
    need_named_bpf
    operf -d "$SESSION" filter mine 0.3
    assert_between "$(share_where '.symbol | test("^bpf_prog_.*_mine$")')" 70 100
}

@test "a seccomp filter takes no neighbour's or predecessor's name, until add_mapping gives it one" {
    need_named_bpf
    need_jit seccomp
    spawn filter neighbour 0 gate >loaded
    wait_until test -s loaded
    start_daemon
    work filter predecessor 0
    work filter seccomp 0.4
    local unnamed='.symbol | startswith("anon (kernel range:")' start end
    assert_equal "$(samples_where '.image == "[bpf]"' "tgid:$SPAWNED")" 0
    assert_between "$(share_where "$unnamed" "tgid:$SPAWNED")" 50 100

    report_json "tgid:$SPAWNED" | jq -r ".rows[] | select($unnamed) | .symbol" >ranges
    while IFS=':-)' read -r _ start end _; do
        send "add_mapping my_filter $start $end"
    done <ranges
    assert_share my_filter 50 100 "tgid:$SPAWNED"
}
