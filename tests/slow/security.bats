#!/usr/bin/env bats
# The claims of doc/security.md: two users without accounts, and a root daemon that the test starts.
# packages: util-linux mount acl procps python3 libcap2-bin
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/jit

MALLORY=(setpriv --reuid=61001 --regid=61001 --clear-groups)
ALICE=(setpriv --reuid=61002 --regid=61002 --clear-groups)
BIN=$BATS_FILE_TMPDIR

setup_file() {
    local name
    build_with_agent toy_jit
    for name in honest_work forged_work; do
        cc -O1 -pthread -DSPIN=$name -o "$BIN/$name" "$WORKLOADS"/images/{main,spin}.c
    done
    cp "$WORKLOADS/security/neighbour.py" "$OP_BUILD"/bin/{opcontrol,opreport} "$BIN"
    chmod -R a+rX "$BIN"
}

setup() {
    need_root
    [ "$(uname -m)" = x86_64 ] || skip "the toy JIT generates x86-64 code"
    share_tmpdir
    install -dm 1777 "$BATS_TEST_TMPDIR/work"
    cd "$BATS_TEST_TMPDIR/work" || return
    umask 022
}

teardown() {
    local pid
    end_spawned
    [ ! -f "$BATS_TEST_TMPDIR/spawned" ] || while read -r pid; do
        rm -rf "/tmp/perf-$pid.map"
    done <"$BATS_TEST_TMPDIR/spawned"
    ! mountpoint -q overlay || umount -l overlay
}

# neighbour ACT [ARGUMENT...]: Mallory does that, as $SPAWNED. Returns when it is ready or done.
neighbour() {
    spawn "${MALLORY[@]}" /usr/bin/python3 "$BIN/neighbour.py" "$@"
    wait_until is_ready "$SPAWNED"
    [ -e ready ] || wait "$SPAWNED"
    rm -f ready
}

is_ready() {
    [ -e ready ] || has_ended "$1"
}

has_ranges() {
    [ "$(status_of mappings)" -ge "$1" ]
}

log_has() {
    control --dump && grep -qF -- "$1" "$SESSION/samples/oprofiled.log"
}

# Alice's file and generated code are named, and a dump does not wait for Mallory.
assert_alice_is_served() {
    local began
    cp "$BIN/honest_work" "fresh$((++FRESH))"
    spawn "${ALICE[@]}" "./fresh$FRESH" 0.3
    wait "$SPAWNED"
    began=$SECONDS
    control --dump
    assert_between $((SECONDS - began)) 0 20 "the seconds of a dump"
    assert_share honest_work 70 100 "tgid:$SPAWNED"
    spawn "${ALICE[@]}" "$TOY" map 0 generated run 0 300
    ALICES_JIT=$SPAWNED
    wait "$SPAWNED"
    assert_named generated 100 "tgid:$SPAWNED"
}

# start_waiting_toy RUNNER...: it runs its code, as $TOY_PID, once run_toy is called.
start_waiting_toy() {
    rm -f go pid
    spawn "$@" "$TOY" pid pid await go run 0 100
    TOY_PID=$SPAWNED
    TOY_MAP=/tmp/perf-$TOY_PID.map
    wait_until test -s pid
}

# assert_toy_is_refused REASON
assert_toy_is_refused() {
    wait_until log_has "process $TOY_PID: refused $1"
    touch go
    wait "$TOY_PID"
    assert_generated '.kind == "jit"' 0 0 "tgid:$TOY_PID"
}

start_daemon_with_descriptors() {
    spawn prlimit --nofile="$1" oprofiled --foreground --session-dir "$SESSION" 2>>"$SESSION.stderr"
    DAEMON=$SPAWNED
    wait_until daemon_has_settled
}

@test "a user outside the groups can neither command, signal nor read the daemon" {
    start_daemon --ipc-group 4001 --read-group 4002
    local entry
    for entry in oprofiled.{ipc,commands,status} opd_pipe lock new samples/oprofiled.log; do
        run -1 "${MALLORY[@]}" tee -a "$SESSION/$entry" <<<stop
    done
    run -1 "${MALLORY[@]}" cat "$SESSION/samples/oprofiled.log"
    run -1 "${MALLORY[@]}" cat "$SESSION/oprofiled.commands"
    run -1 "${MALLORY[@]}" "$BIN/opreport" --session-dir "$SESSION"
    run -1 "${MALLORY[@]}" "$BIN/opcontrol" --session-dir "$SESSION" --shutdown
    run -1 as_nobody kill -0 "$(pgrep -o -P "$DAEMON")"
    assert_equal "$(status_of sampling)" true
    assert_alice_is_served
}

@test "the daemon keeps only the listed capabilities, and its loaders are confined" {
    start_daemon
    assert_alice_is_served
    local listed held set loader
    listed=$(grep '^| .CAP_' "$OP_SOURCE/doc/security.md" | grep -o 'CAP_[A-Z_]*')
    for set in CapPrm CapBnd; do
        held=$(capsh --decode="$(awk "/^$set/ { print \$2 }" "/proc/$DAEMON/status")")
        assert_contains "$held" =cap_
        assert_equal "$(tr ,a-z '\nA-Z' <<<"${held#*=}" | grep -vxF "$listed")" ""
    done
    assert_equal "$(pgrep -c -P "$DAEMON")" 2
    for loader in $(pgrep -P "$DAEMON"); do
        grep -q '^Uid:\(.2147483646\)\{4\}$' "/proc/$loader/status"
        grep -q '^CapPrm:.0*$' "/proc/$loader/status"
        grep -q '^NoNewPrivs:.1' "/proc/$loader/status"
        grep -q 'lib[at]san' "/proc/$loader/maps" || grep -q '^Seccomp:.2' "/proc/$loader/status"
        run -0 readlink "/proc/$loader/fd/"*
        assert_lacks "$output" "$SESSION"
    done
}

@test "a link, a FIFO, a folder or a huge file in place of a map is refused, and nothing is read" {
    start_daemon
    (umask 077 && echo "10000000 1000 root_secret" >secret)
    local maker
    for maker in "ln -s $PWD/secret" "ln -s /dev/zero" mkfifo mkdir; do
        start_waiting_toy "${MALLORY[@]}"
        # shellcheck disable=SC2086 # a command with its arguments
        "${MALLORY[@]}" $maker "$TOY_MAP"
        assert_toy_is_refused "its perf map: it is not a regular file"
    done
    start_waiting_toy "${MALLORY[@]}"
    "${MALLORY[@]}" truncate -s 1T "$TOY_MAP"
    assert_toy_is_refused "content of its perf map: it is too big"

    # What a hard link gives, where the kernel lets anyone make one.
    start_waiting_toy "${MALLORY[@]}"
    cp -p secret "$TOY_MAP"
    assert_toy_is_refused "its perf map: the process's user may not read it"
    run -0 report_json
    assert_lacks "$(daemon_log)$output" root_secret
    assert_alice_is_served
}

@test "a link or a FIFO that takes the place of a dump or a binary is not followed" {
    start_daemon
    install -m 700 "$BIN/forged_work" secret
    local maker pids=()
    kill -STOP "$DAEMON"
    for maker in "ln -s secret" mkfifo; do
        "${MALLORY[@]}" cp "$BIN/honest_work" program
        spawn "${MALLORY[@]}" ./program 0.1
        wait "$SPAWNED"
        pids+=("$SPAWNED")
        spawn "${MALLORY[@]}" "$TOY" dump . load 0 f run 0 50
        wait "$SPAWNED"
        # shellcheck disable=SC2016 # the inner shell expands these
        "${MALLORY[@]}" sh -c 'for name; do rm "$name"; $0 "$name"; done' "$maker" program "jit-$SPAWNED.dump"
        kill -CONT "$DAEMON"
        wait_until log_has "process $SPAWNED: refused its jitdump"
        rm program
        kill -STOP "$DAEMON"
    done
    kill -CONT "$DAEMON"
    assert_equal "$(samples_of forged_work "tgid:${pids[0]},${pids[1]}")" 0
    assert_alice_is_served
}

@test "maps, dumps and libraries that are huge, noise or shrinking harm nobody else" {
    start_daemon --callgraph
    neighbour shrinking_files
    "${MALLORY[@]}" cp "$BIN/honest_work" huge
    truncate -s 1T huge
    spawn "${MALLORY[@]}" ./huge 0.2
    wait "$SPAWNED"
    assert_share honest_work 70 100 "tgid:$SPAWNED"

    "${MALLORY[@]}" cp "$AGENTS/libopagent.so" library.so
    spawn "${MALLORY[@]}" env LD_PRELOAD="$PWD/library.so" "$BIN/honest_work" 5
    wait_until grep -q library.so "/proc/$SPAWNED/maps"
    local size
    for size in 9000 1T 64 0; do
        "${MALLORY[@]}" truncate -s $size library.so
        control --dump
    done
    assert_alice_is_served
    stop_daemon
}

@test "a map that another user made, or could write, names nothing" {
    start_daemon
    start_waiting_toy "${ALICE[@]}"
    "${MALLORY[@]}" tee "$TOY_MAP" <<<"10000000 1000 forged"
    assert_toy_is_refused "its perf map: it belongs to neither"

    start_waiting_toy "${ALICE[@]}"
    (umask 0 && "${ALICE[@]}" touch "$TOY_MAP")
    "${MALLORY[@]}" dd of="$TOY_MAP" conv=nocreat <<<"10000000 1000 forged"
    assert_toy_is_refused "its perf map: any user may write to it"
}

@test "a map does not name the setuid program that its process goes on to run" {
    start_daemon
    install -m 4755 -o 61002 "$TOY" alices
    # shellcheck disable=SC2016 # the inner shell expands this
    spawn "${MALLORY[@]}" bash -c 'exec -a ./alices "$@"' - \
        "$TOY" map 1 mine await switch exec pid pid await go run 0 100
    local pid=$SPAWNED
    wait_until sh -c "readlink /proc/$DAEMON/fd/* | grep -qx /tmp/perf-$pid.map"
    touch switch
    wait_until test -s pid
    [ "$(stat -c %u pid)" = 61002 ] || skip "setuid has no effect here"
    "${MALLORY[@]}" tee -a "/tmp/perf-$pid.map" <<<"10000000 1000 forged"
    wait_until log_has "(pid $pid): the process is now another user's"
    touch go
    wait "$pid"
    assert_generated '.kind == "jit"' 0 0 "tgid:$pid"
}

@test "a file swapped in under a mapping does not name another user's program" {
    mkdir overlay empty
    mount -t overlay overlay -o "lowerdir=$BIN:empty" overlay || skip "needs overlayfs"
    cp "$BIN/honest_work" shared
    start_daemon
    kill -STOP "$DAEMON"
    neighbour swap "$PWD/shared" overlay/forged_work
    kill -CONT "$DAEMON"
    control --dump
    spawn "${ALICE[@]}" ./shared 0.3
    wait "$SPAWNED"
    assert_share honest_work 70 100 "tgid:$SPAWNED"
}

@test "one user's files leave descriptors for others, and their names stay one line of the log" {
    start_daemon_with_descriptors 1024
    neighbour many_files $'evil\e[2J\nforged line \xff%n'
    neighbour many_dumps
    wait_until log_has "user 61001 has too many files mapped"
    wait_until log_has "too many files of this user are being followed"
    assert_alice_is_served
    assert_contains "$(daemon_log)" "forged line"
    run -1 grep -aP '^forged|\x1b' "$SESSION/samples/oprofiled.log" "$SESSION.stderr"
    iconv -f utf-8 -t utf-8 "$SESSION/samples/oprofiled.log" >/dev/null
    assert_between "$(grep -c 'too many files mapped' <(daemon_log))" 1 300 "the lines about it"
}

@test "one user's flood of names pushes nothing off the disk" {
    start_daemon --max-size 64M
    assert_alice_is_served
    local earlier=$ALICES_JIT
    neighbour long_names
    wait_until has_ranges 10000
    assert_alice_is_served
    assert_named generated 100 "tgid:$earlier"
    assert_between "$(du -sm "$SESSION/samples/current" | cut -f1)" 4 24 "the profile's megabytes"
}

@test "a map without end, and records that ask for much work, do not stall the daemon" {
    start_daemon
    neighbour costly_records
    assert_alice_is_served
    neighbour endless_map
    wait_until log_has "its user writes too much"
    assert_alice_is_served
    stop_daemon
}

@test "a loader that hangs costs the names of one file" {
    start_daemon
    local loader
    loader=$(pgrep -o -P "$DAEMON")
    control --dump
    kill -STOP "$loader"
    spawn "${MALLORY[@]}" "$BIN/honest_work" 0.1
    wait_until grep -q "the loader hung on" "$SESSION/samples/oprofiled.log"
    wait_until has_ended "$loader"
    assert_alice_is_served
    assert_equal "$(grep -c "the loader hung on" <(daemon_log))" 1
}

@test "when the loader of maps and dumps dies, they are read on with nothing lost or replayed" {
    start_daemon
    spawn "${ALICE[@]}" "$TOY" map 0 A run 0 100 map 0 B text '10000100 100 to' \
        dump . load 2 C flush pid pid await go text $'rn\n' load 3 D flush run 0 100 run 1 100 run 3 100
    local toy=$SPAWNED name
    wait_until test -s pid
    control --dump
    kill -KILL "$(pgrep -n -P "$DAEMON")"
    touch go
    wait "$toy"
    for name in A B torn D; do
        assert_named $name 25 "tgid:$toy"
    done
}

@test "a session directory that another user prepared, or could enter by an ACL, gives them nothing" {
    "${MALLORY[@]}" sh -c 'mkdir theirs; ln -s .. theirs/link; setfacl -dm u:61001:rwx theirs'
    run -1 oprofiled --foreground --session-dir theirs
    assert_contains "$output" "belongs to another user"
    run -1 oprofiled --foreground --session-dir theirs/link/below
    assert_contains "$output" "through a link"
    mkdir -m 755 listed
    setfacl -m u:61001:rwx listed
    run -1 timeout 20 oprofiled --foreground --session-dir listed
    assert_contains "$output" "other users may write"

    SESSION=$PWD/theirs/session
    start_daemon --ipc-group 4001 --read-group 4002
    run -1 "${MALLORY[@]}" tee "$SESSION/oprofiled.ipc" <<<stop
    run -2 "${MALLORY[@]}" ls "$SESSION/samples/current"
}
