#!/usr/bin/env bats
# packages: linux-perf:perf python3 pypy3 libunwind-dev binutils gzip
# shellcheck disable=SC2154 # run sets stderr

load lib/common
load lib/daemon

PROGRAM=$BATS_FILE_TMPDIR/program

setup_file() {
    gcc -g -O1 -no-pie -fno-omit-frame-pointer -pthread -o "$PROGRAM" "$WORKLOADS"/images/{main,spin}.c
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

make_vmprof() {
    /usr/bin/python3 "$WORKLOADS/import/make_vmprof.py" "$@"
}

import() {
    opimport --session-dir "$SESSION" "$@"
}

folded() {
    checked opreport --session-dir "$SESSION" --format=folded 2>/dev/null | cut -d';' -f2- | sort | xargs
}

# Runs the program as $SPAWNED, and profiles it with one sample in spin() and one nowhere.
make_native_profile() {
    mkfifo go
    # shellcheck disable=SC2016 # the inner shell expands it
    spawn sh -c 'exec "$0" wait 0<>go >ready' "$PROGRAM"
    wait_until test -s ready
    make_vmprof profile 6 12 pypy "$(nm "$PROGRAM" | awk '$3 == "spin" { print $1 }')" 0x1230
}

@test "vmprof versions 0 to 6 give the same stacks, for CPython and PyPy, gzipped too" {
    local version interpreter
    for version in 0 1 2 3 4 5 6; do
        for interpreter in cpython pypy; do
            make_vmprof profile "$version" 0 "$interpreter"
            import profile
            assert_equal "$(folded)" "root 1 root;ns::leaf 3"
        done
    done
    gzip -c profile | import -
    assert_equal "$(folded)" "root 1 root;ns::leaf 3"
}

@test "vmprof's lines and memory flags are read" {
    make_vmprof profile 6 3 cpython
    run -0 --separate-stderr import profile
    assert_contains "$stderr" "2048 KB"
    assert_equal "$(folded)" "root 1 root;ns::leaf 3"
    assert_equal "$(report_json | jq -c '[.rows[] | [.symbol, .samples]]')" '[["ns::leaf",3],["root",1]]'
    assert_contains "$(opreport --session-dir "$SESSION" -dgf)" "C:/app.py:13"
}

@test "a cut profile gives what is intact, and the offset" {
    make_vmprof whole 6 0 cpython
    head -c -70 whole >profile
    run -0 --separate-stderr import profile
    assert_contains "$stderr" "cut short at byte $(($(stat -c %s whole) - 66 - 41))"
    assert_equal "$(report_json | jq .samples)" 3
}

@test "an unknown marker or a foreign file is refused, and the session stays" {
    make_vmprof profile 6 0 cpython
    import profile
    { head -c -25 profile && printf '\x2a'; } >odd
    run -1 import odd
    assert_contains "$output" "unknown marker 42 at byte $(($(stat -c %s odd) - 1))"
    run -1 import "$PROGRAM"
    assert_contains "$output" "neither a vmprof profile nor a perf.data file"
    assert_equal "$(report_json | jq .samples)" 4
}

@test "native frames are named from --pid or --maps, and never from another file" {
    make_native_profile
    run -0 import profile
    assert_contains "$output" "no memory map"
    import --pid "$SPAWNED" profile
    assert_equal "$(samples_of spin)" 1
    sed 's/$/\r/' "/proc/$SPAWNED/maps" >maps
    import --maps maps profile
    assert_equal "$(samples_of spin)" 1
    awk '{ $5 += 1 } 1' "/proc/$SPAWNED/maps" >maps
    run -0 import --maps maps profile
    assert_contains "$output" "no longer the file that was mapped"
    assert_equal "$(samples_of spin)" 0
}

@test "--append-symbols adds each name once, ahead of the trailer" {
    make_native_profile
    gzip -c profile >profile.gz
    tail -c 25 profile >trailer
    run -0 opimport --pid "$SPAWNED" --append-symbols profile
    assert_contains "$output" "added 2 native names"
    grep -aq "n:spin:[1-9][0-9]*:$WORKLOADS/images/spin.c" profile
    grep -aq "n:<native symbol 0x1231>:0:-" profile
    tail -c 25 profile | cmp - trailer
    cp profile once
    opimport --pid "$SPAWNED" --append-symbols profile
    cmp profile once
    opimport --pid "$SPAWNED" --append-symbols profile.gz
    zcat profile.gz | cmp - once
    import profile
    assert_equal "$(samples_of spin)" 1
}

@test "--append-symbols leaves a profile alone if it has no native frames, or cannot grow" {
    make_vmprof plain 6 0 cpython
    cp plain before
    opimport --append-symbols plain
    cmp plain before
    make_native_profile
    cp profile before
    run -1 prlimit --fsize="$(($(stat -c %s profile) + 10))" opimport --pid "$SPAWNED" --append-symbols profile
    cmp profile before
    run -1 opimport --append-symbols profile
    assert_contains "$output" "give --pid, --maps or --maps-from"
    cmp profile before
}

@test "a real PyPy profile is imported, with its map from a session that saw the process" {
    need_root
    operf -d seen pypy3 "$WORKLOADS/import/pypy_profile.py" profile
    import --maps-from seen profile
    local stacks
    stacks=$(opreport --session-dir "$SESSION" --format=folded)
    assert_between "$(awk '{ all += $NF } /;arithmetic/ { part += $NF } END { print 100 * part / all }' <<<"$stacks")" 25 75
    assert_contains "$stacks" ";deflate"
    import --maps profile.maps profile
    assert_equal "$(opreport --session-dir "$SESSION" --format=folded | cut -d';' -f2-)" "$(cut -d';' -f2- <<<"$stacks")"
}

# Compares every function's count with perf report's. perf names the vdso and PLT stubs its own way,
# and stretches _init, which has no size, over the stubs that follow it.
assert_counts_equal_perfs() {
    perf report -i "$1" --stdio -q -n --no-children -g none --no-inline --sort dso,symbol -t '|' 2>/dev/null |
        awk -F'|' -v image="$2" '$3 ~ image && $4 !~ /0x|@plt| _init( |$)/ { split($4, name, " "); count[name[2]] += $2 }
            END { for (symbol in count) print symbol, count[symbol] }' | sort >theirs
    report_json | jq -r --arg image "$3" '[.rows[] | select((.image | test($image)) and (.symbol | test("0x|@plt|^/|^_init$") | not))] |
        group_by(.symbol)[] | "\(.[0].symbol) \([.[].samples] | add)"' | sort >ours
    assert_between "$(wc -l <ours)" "$4" 10000 "the number of functions"
    diff theirs ours
}

@test "a stream that is no profile is refused by its first bytes" {
    mkfifo stream
    exec {writer}<>stream
    printf '%040d' 0 >&"$writer"
    run -1 timeout 20 opimport --session-dir "$SESSION" stream
    assert_contains "$output" "neither a vmprof profile nor a perf.data file"
    # shellcheck disable=SC2016
    run -1 bash -c 'yes | gzip -1 | timeout 20 opimport --session-dir "$0" -' "$SESSION"
    assert_contains "$output" "neither a vmprof profile"
}

record() {
    need_root
    need_command perf
    perf record -q -N -e cpu-clock -F 4000 "$@"
}

@test "perf.data has perf report's count for every function, plain, compressed and piped" {
    local python=(/usr/bin/python3 -c 'import json; [json.dumps(list(range(999))) for _ in range(2000)]')
    record -o plain.data "${python[@]}"
    import plain.data
    assert_counts_equal_perfs plain.data '^python3' 'python3[.0-9]*$' 3
    assert_between "$(samples_where '.kind == "kernel" and .symbol != .image')" 1 100000
    record -z -a -o packed.data "$PROGRAM" 0.2
    import packed.data
    assert_counts_equal_perfs packed.data '^program' '/program$' 1
    record -z -o - "$PROGRAM" 0.2 | tee piped.data | import -
    assert_counts_equal_perfs piped.data '^program' '/program$' 1
}

@test "perf.data's call chains and DWARF stacks become stacks" {
    local mode
    for mode in fp dwarf; do
        record --call-graph "$mode" -o perf.data "$PROGRAM" 0.2
        import perf.data
        assert_between "$(opreport --session-dir "$SESSION" --format=folded |
            awk '{ all += $NF } /;main;run;(burn;)?spin/ { part += $NF } END { print 100 * part / all }')" 80 100 "$mode"
    done
}

@test "a sample of perf.data weighs its own period" {
    record -e page-faults -o perf.data /usr/bin/python3 -c 'b"x" * 30_000_000'
    import perf.data
    assert_equal "$(report_json | jq '.events[] | select(.name == "page-faults").weight')" \
        "$(perf script -i perf.data -F period,event | awk '/page-faults/ { sum += $1 } END { print sum }')"
}

@test "two events in one perf.data stay apart, and a cut file gives its first part" {
    # perf copies one CPU's ring after the other, so on two the mappings might come after the cut.
    taskset -cp "$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)" $BASHPID
    record -e page-faults -o perf.data "$PROGRAM" 0.3
    import perf.data
    assert_equal "$(report_json | jq -c '[.events[].name] | sort')" '["cpu-clock","page-faults"]'
    local whole
    whole=$(samples_of spin event:cpu-clock)
    head -c 30001 perf.data >cut.data
    run -0 import cut.data
    assert_contains "$output" "cut short at byte"
    assert_between "$(samples_of spin)" 100 $((whole - 1))
}

import_made_up() {
    /usr/bin/python3 "$WORKLOADS/import/make_perf.py" "$1" "$PROGRAM" >perf.data
    run -0 import - <perf.data
}

@test "events without names stay apart, and what is left out gets a notice" {
    import_made_up unnamed
    assert_contains "$output" "7 samples were left out"
    assert_contains "$output" "1 records of types that opimport does not know"
    assert_equal "$(report_json | jq -r '.events | sort_by(.samples)[] | "\(.name)=\(.samples)"' | xargs)" \
        "cycles=1 instructions=2 r1a8=3 cycles#4=4 sched:sched_switch=5 uncore/reads/=6"
}

@test "callers are taken from a stack of branches, which says so when it is full" {
    import_made_up lbr
    assert_equal "$(folded)" \
        "[truncated];$(printf 'run;%.0s' {1..16})spin 1 main;run;spin 3 main;run;spin;/no-vmlinux 2"
}

@test "deferred callers join their samples, and a stack whose callers never came says so" {
    import_made_up deferred
    assert_contains "$output" "1 stacks are marked as truncated"
    assert_equal "$(folded)" "[truncated];spin 1 main;run;spin 2"
}

@test "the kernel is relocated by the symbol that its mapping names" {
    need_root
    import_made_up moved_kernel
    assert_equal "$(folded)" "vfs_read 2"
}

@test "each member of a group that its leader samples has perf's weight" {
    need_root
    need_command perf
    perf record -q -N -e '{cpu-clock,page-faults}:S' -o perf.data /usr/bin/python3 -c 'b"x" * 30_000_000'
    import perf.data
    assert_equal "$(report_json | jq -r '.events[] | "\(.name) \(.weight)"' | sort)" \
        "$(perf script -i perf.data -F period,event |
            awk '{ sub(/:$/, "", $2); sum[$2] += $1 } END { for (e in sum) printf "%s %.0f\n", e, sum[e] }' | sort)"
}

@test "a gzipped recording whose maps come last has the kernel's and the vdso's names" {
    record --tail-synthesize -m 8 -o perf.data /usr/bin/python3 -c \
        'import time; [(time.monotonic(), time.process_time()) for _ in range(150000)]'
    gzip perf.data
    import perf.data.gz
    assert_between "$(samples_where '.kind == "kernel" and .symbol != .image')" 10 100000
    assert_between "$(samples_where '(.image | contains("vdso")) and .symbol != .image')" 1 100000
    run -1 import - <perf.data.gz
    assert_contains "$output" "through zcat"
}
