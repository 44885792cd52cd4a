#!/usr/bin/env bats
# Samples get the names of the file that really ran, however it was linked, replaced or hidden.
# packages: lld mold gcc-multilib linux-perf:perf python3 util-linux mount binutils-gold:ld.gold
# bats file_tags=serial

load lib/common
load lib/daemon
load lib/images

@test "PIE, non-PIE, static and shared code is named under bfd, gold, lld and mold" {
    local linker kind names=()
    for linker in bfd gold lld mold; do
        build "pie_$linker" "-fuse-ld=$linker" "-DSPIN=pie_$linker" -pie
        build "fixed_$linker" "-fuse-ld=$linker" "-DSPIN=fixed_$linker" -no-pie
        build "static_$linker" "-fuse-ld=$linker" "-DSPIN=static_$linker" -DSTATIC -static
        build_library "lib$linker.so" "-fuse-ld=$linker" "-DSPIN=shared_$linker"
        for kind in pie fixed static; do
            echo "$BIN/${kind}_$linker 0.1" >>script
            names+=("${kind}_$linker")
        done
        echo "$BIN/one $BIN/lib$linker.so" >>script
    done
    profile sh -e script
    for kind in "${names[@]}"; do
        assert_between "$(share_where ".symbol == \"$kind\"" "image:$kind")" 70 100 "$kind"
    done
    for linker in bfd gold lld mold; do
        assert_between "$(samples_of "shared_$linker")" 200 400 "$linker"
    done
}

@test "a symbol of size 0 does not name the static function after it in a stripped file" {
    build_library libhidden.so -DHIDDEN -fno-toplevel-reorder -s
    profile "$BIN/one" "$BIN/libhidden.so"
    assert_equal "$(samples_of decoy)" 0
    # The share is of the library alone, since interrupts can take a good part of so short a run.
    assert_between "$(samples_where '.symbol | startswith("libhidden.so+0x")')" 150 400
    assert_between "$(share_where '.symbol | startswith("libhidden.so+0x")' lib-image:libhidden.so)" 95 100
}

@test "a PLT stub is f@plt, also with -z ibtplt" {
    local flag
    for flag in -Wl,-z,lazy -Wl,-z,ibtplt; do
        gcc -O1 -pthread -o caller "$WORKLOADS/images/main.c" "$BIN/libone.so" "$flag"
        profile --frequency 5000 ./caller plt
        assert_between "$(share_of tiny@plt)" 0.5 90 "tiny@plt with $flag"
        assert_between "$(share_where '.symbol | test("caller")')" 0 1 "unnamed code"
    done
}

@test "the vdso is an image with functions" {
    profile "$BIN/one" vdso
    assert_between "$(share_where '.image == "[vdso]" and .symbol != "[vdso]"')" 40 100
}

@test "a binary that is replaced or deleted while it runs keeps its own names" {
    cp "$BIN/one" program
    start_waiting ./program wait 0.3
    rm program
    cp "$BIN/two" program
    start_daemon
    spawn ./program 0.3
    proceed
    wait "$SPAWNED"
    rm program
    assert_share first_version 80 100 "tgid:$WORKER"
    assert_share other_version 80 100 "tgid:$SPAWNED"
}

@test "a library rewritten in place, while another process maps it, has its new names" {
    cp "$BIN/libone.so" library.so
    start_daemon
    start_waiting "$BIN/one" "$PWD/library.so" wait
    control --dump
    cp "$BIN/libtwo.so" library.so
    spawn "$BIN/one" "$PWD/library.so"
    wait "$SPAWNED"
    assert_share first_version 80 100 "tgid:$WORKER"
    assert_share other_version 80 100 "tgid:$SPAWNED"
}

@test "a library rewritten before its names are read does not lend the new ones to old samples" {
    start_daemon
    local loader mapped_again
    loader=$(pgrep -o -P "$DAEMON")
    for mapped_again in false true; do
        cp "$BIN/libone.so" "$mapped_again.so"
        kill -STOP "$loader"
        start_waiting "$BIN/one" "$PWD/$mapped_again.so" wait
        cp "$BIN/libtwo.so" "$mapped_again.so"
        ! $mapped_again || "$BIN/one" "$PWD/$mapped_again.so"
        kill -CONT "$loader"
        assert_between "$(samples_where '.image | endswith(".so")' "tgid:$WORKER")" 200 400
        assert_equal "$(samples_of other_version "tgid:$WORKER")" 0
    done
}

@test "short programs that are copied, run and deleted are named, and never wrongly" {
    start_daemon
    local round
    for round in $(seq 100); do
        cp "$BIN/one" "first$round" && "./first$round" 0.02 && rm "first$round"
        cp "$BIN/two" "other$round" && "./other$round" 0.02 && rm "other$round"
    done
    assert_between "$(share_of first_version "image:$PWD/first*")" 60 100
    assert_between "$(share_of other_version "image:$PWD/other*")" 60 100
    assert_equal "$(samples_of other_version "image:$PWD/first*")" 0
    assert_equal "$(samples_of first_version "image:$PWD/other*")" 0
}

@test "a program that is executed from a memfd is named" {
    profile /usr/bin/python3 -c '
import os, sys
fd = os.memfd_create("program")
os.write(fd, open(sys.argv[1], "rb").read())
os.execve(fd, ["program", "0.3"], {})' "$BIN/one"
    assert_between "$(samples_where '.symbol == "first_version" and .image == "/memfd:program"')" 200 400
}

@test "a library that is loaded from a memfd is named and unwound" {
    profile -g "$BIN/two" "memfd:$BIN/libone.so"
    assert_unwound
    assert_between "$(samples_where '.symbol == "first_version" and .image == "/memfd:plugin"')" 150 400
}

@test "a program in another mount namespace has the inner file's names" {
    mkdir place
    cp "$BIN/one" place/program
    start_daemon
    spawn unshare -m sh -ec "mount -t tmpfs none place; cp $BIN/two place/program; exec place/program 0.3"
    wait "$SPAWNED"
    assert_share other_version 70 100 "tgid:$SPAWNED"
    assert_equal "$(samples_of first_version "tgid:$SPAWNED")" 0
}

@test "a program on overlayfs is named" {
    grep -qw overlay /proc/filesystems || skip "this kernel has no overlayfs"
    mkdir lower top merged
    cp "$BIN/two" lower/program
    start_daemon
    spawn unshare -m sh -ec "mount -t tmpfs none top; mkdir top/upper top/work
        mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work none merged
        exec merged/program 0.3"
    wait "$SPAWNED"
    assert_share other_version 70 100 "tgid:$SPAWNED"
}

@test "a thread from before the daemon is named, though its process's first thread has ended" {
    start_waiting "$BIN/one" thread wait 0.3
    start_daemon
    proceed
    assert_share first_version 80 100 "tgid:$WORKER"
    assert_equal "$(report_json "tgid:$WORKER" | jq -r '.rows[0].app')" "$BIN/one"
}

@test "a 32-bit process is named" {
    [ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
    build narrow -m32 -DSPIN=narrow_spin
    "$BIN/narrow" 0 || skip "this kernel runs no 32-bit programs"
    profile "$BIN/narrow" 0.3
    assert_share narrow_spin 80 100
}

@test "after the daemon was stopped through a storm, loss is reported and maps are read again" {
    start_daemon
    kill -STOP "$DAEMON"
    local cpu
    for cpu in $(seq 0 $(($(nproc) > 4 ? 3 : $(nproc) - 1))); do
        taskset -c "$cpu" "$BIN/one" storm
    done
    start_waiting taskset -c 0 "$BIN/one" "$BIN/libtwo.so" wait "$BIN/libtwo.so" "$BIN/libtwo.so"
    kill -CONT "$DAEMON"
    wait_until grep -q "had no room" "$SESSION/samples/oprofiled.log"
    control --dump
    proceed
    assert_between "$(samples_of other_version "tgid:$WORKER")" 500 1000
    run -0 --separate-stderr opreport --session-dir "$SESSION"
    # shellcheck disable=SC2154 # run sets it
    assert_contains "$stderr" lost
}

@test "the loader has no privileges, and its death costs no names" {
    start_daemon
    local loader
    loader=$(pgrep -o -P "$DAEMON")
    wait_until grep -q '^NoNewPrivs:.1' "/proc/$loader/status"
    grep -q '^Uid:.2147483646' "/proc/$loader/status"
    grep -q '^CapPrm:.0*$' "/proc/$loader/status"
    kill -KILL "$loader"
    spawn "$BIN/two" 0.3
    wait "$SPAWNED"
    assert_share other_version 80 100 "tgid:$SPAWNED"
}

@test "the hottest functions of Python have the shares that perf report gives them" {
    need_command perf
    # Both sample the same run, at rates that do not fall into step.
    profile --frequency 4999 perf record -q -N -e cpu-clock -F 4507 -o perf.data /usr/bin/python3 -c '
import json, time
while time.process_time() < 1.5:
    json.loads(json.dumps({str(i): [i, i / 3] for i in range(500)}))'
    local rows share name checked=0
    rows=$(report_json | jq '[.rows[] | select(.app | test("python"))]')
    while read -r share _ name _; do
        assert_between "$(jq --arg name "$name" \
            '100 * ([.[] | select(.symbol == $name).samples] | add // 0) / ([.[].samples] | add)' \
            <<<"$rows")" "$(jq -n "${share%\%} - 2")" "$(jq -n "${share%\%} + 2")" "$name"
        checked=$((checked + 1))
    done < <(perf report -i perf.data --stdio --sort symbol -q 2>/dev/null | grep '\[\.\] _\?Py' | head -n 5)
    assert_equal $checked 5
}
