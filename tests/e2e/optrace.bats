#!/usr/bin/env bats
# optrace as a user meets it: counts, times, selection, tables and refusals.
# packages: gcc musl-tools:musl-gcc ltrace jq
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/optrace

setup_file() {
    need_optrace
    cd "$BATS_FILE_TMPDIR" || return
    local sources=("$SOURCES/counts.c" "$SOURCES/other_object.c")
    build_libraries gcc glibc -DLAZY
    compile gcc glibc counts "${sources[@]}" -lwork -ldl
    command -v musl-gcc >/dev/null || return 0
    build_libraries musl-gcc musl
    compile musl-gcc musl counts "${sources[@]}" -lwork
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
}

teardown() {
    end_spawned
}

check_plain_counts() {
    local mode
    for mode in --count ""; do
        run -0 traced $mode "$1/counts" plain 1000
        assert_equal "$output" "1000 1000"
        assert_calls lib_leaf=2000 lib_parse=1 lib_tail_atoi=1000 atoi=1000 printf=1 a64l=3
        assert_equal "$(field lib_leaf library) $(field atoi library)" "libwork.so $2"
        assert_nothing_lost
    done
    assert_equal "$(field atoi timed_calls)" 1000
}

check_plugins() {
    run -0 traced "$1/counts" plugins 10 "$PWD/$1"/libplugin_{a,b}.so
    assert_equal "$(jq -c '[.functions[] | select(.name == "plugin_step") | [.library, .calls]] |
        sort' "$RESULTS")" '[["libplugin_a.so",30],["libplugin_b.so",60]]'
    assert_calls "llabs=$2" dlopen=6
    assert_nothing_lost
}

@test "counts are exact on glibc, from constructors on" {
    check_plain_counts glibc libc.so.6
}

@test "counts are exact on musl" {
    need_command musl-gcc
    check_plain_counts musl libc.so
    traced musl/counts threads 20000 8
    assert_calls lib_leaf=160000
}

@test "libraries opened later are traced, each under its own name, and stay lazy" {
    check_plugins glibc 6
}

@test "libraries opened later are traced on musl, which never closes one" {
    need_command musl-gcc
    check_plugins musl 2
}

@test "eight threads lose no update" {
    traced --count glibc/counts threads 1000000 8
    assert_calls lib_leaf=8000000
    traced glibc/counts threads 100000 8
    assert_calls lib_leaf=800000
    assert_equal "$(field lib_leaf timed_calls)" 800000
}

@test "forks and execs add up" {
    traced --count glibc/counts forks 500000 4
    assert_calls lib_leaf=3000000 fork=4
    traced --count --only lib_leaf glibc/counts vfork 10000000
    assert_calls lib_leaf=20000001 vfork=
    traced glibc/counts exec 7 glibc/counts forks 1000 2
    assert_calls lib_leaf=4007 execv=1
    assert_equal "$(jq .programs "$RESULTS")" 2
}

@test "a glibc program and a musl program may start each other" {
    need_command musl-gcc
    traced glibc/counts exec 1 musl/counts exec 20 glibc/counts plain 150
    assert_calls lib_leaf=321
}

@test "threads that end make room for new ones" {
    traced --table "$BATS_TEST_TMPDIR/table" glibc/counts relay 10 1100
    assert_equal "$(field lib_leaf timed_calls)" 11000
    assert_between "$(du -k "$BATS_TEST_TMPDIR/table" | cut -f1)" 0 10000 "the table's size"
}

@test "more threads at once than the table holds are still counted, with a notice" {
    run -0 traced glibc/counts threads 10 1100
    assert_contains "$output" "no room for their thread"
    assert_calls lib_leaf=11000
    assert_between "$(field lib_leaf timed_calls)" 10000 10999
}

@test "recursion past the shadow stack is counted, with a notice, and is not added twice" {
    run -0 --separate-stderr traced glibc/counts recurse 20000
    assert_equal "$output" 20000
    assert_contains "$stderr" "nested too deep"
    assert_calls lib_apply=20000
    assert_equal "$(field lib_apply timed_calls)" 1536
    assert_between "$(field lib_apply total_ns)" 1 $(($(field lib_apply self_ns) * 2))
}

@test "total time includes callees and self time does not, on either clock" {
    local clock start elapsed nap
    for clock in "" --clock=monotonic; do
        start=$(date +%s%N)
        traced $clock glibc/counts nap 50000
        elapsed=$(($(date +%s%N) - start))
        nap=$(field usleep total_ns)
        assert_between "$nap" 49000000 "$elapsed" "the time in usleep"
        assert_between $(($(field lib_apply total_ns) - $(field lib_apply self_ns) - nap)) -2 2
        assert_equal "$(jq -r '.functions[0].name' "$RESULTS")" lib_apply
    done
    assert_equal "$(jq -r .clock "$RESULTS")" monotonic
}

@test "the counts agree with ltrace" {
    need_command ltrace
    ltrace -c -o "$BATS_TEST_TMPDIR/ltrace" glibc/counts plain 100 || skip "ltrace cannot run here"
    traced glibc/counts plain 100
    local pairs
    # Later versions of ltrace also list the system call that never returns.
    mapfile -t pairs < <(awk 'NF == 5 && $4 ~ /^[0-9]+$/ && $5 != "exit_group" { print $5 "=" $4 }' \
        "$BATS_TEST_TMPDIR/ltrace")
    assert_between ${#pairs[@]} 5 20 "the number of functions that ltrace saw"
    assert_calls "${pairs[@]}"
}

@test "the tracer shows none of its own calls" {
    traced --skip '@ld-linux*' glibc/counts nap 1
    assert_equal "$(jq -r '[.functions[].name | select(startswith("_") | not)] | sort | join(" ")' \
        "$RESULTS")" "a64l lib_apply strcmp strtol usleep"
}

@test "--only and --skip select by function and by library" {
    traced --only 'lib_l*, a[s-u]o?' glibc/counts plain 5
    assert_calls lib_leaf=10 atoi=5 printf= lib_parse=
    traced --only libwork --skip lib_leaf glibc/counts plain 5
    assert_calls lib_leaf= atoi= lib_parse=1
    traced --skip libc.so.6 glibc/counts plain 5
    assert_calls lib_leaf=10 atoi=
    traced --only plugin_step@libplugin_b glibc/counts plugins 1 "$PWD"/glibc/libplugin_{a,b}.so
    assert_calls plugin_step=6 dlopen=
    run -0 traced --only nothing glibc/counts plain 5
    assert_contains "$output" "no selected function was called"
}

@test "the table has a row for each function, and marks those that are not timed" {
    run -0 optrace glibc/counts nap 1000
    [[ ${lines[0]} =~ calls\ +total\ +self\ +per\ call\ +library\ +function ]]
    [[ ${lines[1]} =~ ^\ +1(\ +[0-9.]+\ [mun]?s\ ?){3}\ +libwork.so\ +lib_apply$ ]]
    assert_contains "$output" "__libc_start_main  [not timed: does not return]"
    run -0 optrace --count --only lib_leaf glibc/counts forks 4 0
    assert_equal "${lines[1]}" "           8  libwork.so  lib_leaf"
}

@test "--trace prints calls indented by depth, with thread and duration" {
    run -0 optrace --trace --only lib_apply,usleep glibc/counts nap 1000
    [[ ${lines[1]} =~ ^\ *[0-9]+\ {14}lib_apply@libwork.so\ \{$ ]]
    [[ ${lines[-2]} =~ ^\ *[0-9]+\ +[0-9.]+\ (ms|s\ )\ {4}(\}\ )?usleep@libc.so.6$ ]]
    [[ ${lines[-1]} =~ ^\ *[0-9]+\ +[0-9.]+\ (ms|s\ )\ {2}\}\ lib_apply@libwork.so$ ]]
}

@test "--trace loses nothing when threads outrun it" {
    traced --trace --only lib_leaf glibc/counts threads 10000 4
    assert_equal "$(cut -d, -f1,2 "$RESULTS" | sort | uniq -c | awk '{ print $1 }' | xargs)" \
        "10000 10000 10000 10000 10000 10000 10000 10000"
}

@test "--trace shows a call that has not returned, and a closed pipe does not stop the program" {
    spawn optrace --trace -o "$BATS_TEST_TMPDIR/trace" glibc/counts wait 1 >/dev/null
    wait_until grep -qs 'pause@libc.so.6 {' "$BATS_TEST_TMPDIR/trace"
    kill "$SPAWNED"
    local status=0
    wait "$SPAWNED" || status=$?
    assert_equal $status 143
    run -0 bash -o pipefail -c 'optrace --trace glibc/counts forks 100000 0 | head -n 1'
}

@test "--dump reads a private table while the program runs, and after SIGKILL" {
    local table=$BATS_TEST_TMPDIR/table
    spawn optrace --table "$table" glibc/counts wait 1234 >"$BATS_TEST_TMPDIR/pid"
    wait_until test -s "$BATS_TEST_TMPDIR/pid"
    traced --dump "$table"
    kill -KILL "$SPAWNED" "$(head -n 1 "$BATS_TEST_TMPDIR/pid")"
    assert_calls lib_leaf=1234
    wait "$SPAWNED" || true
    traced --dump "$table"
    assert_calls lib_leaf=1234
    assert_equal "$(stat -c %a "$table")" 600
}

@test "a crash is reported, with the calls before it" {
    ulimit -c 0
    run -139 traced glibc/counts crash 55
    assert_contains "$output" "signal 11"
    assert_calls lib_leaf=55 raise=1
}

@test "status, descriptors and signal settings pass through, and the table is removed" {
    run -42 traced sh -c 'exit 42'
    assert_unchanged ls /proc/self/fd
    assert_unchanged grep '^Sig\(Blk\|Ign\)' /proc/self/status
    run -0 traced printenv OPTRACE_TABLE
    [[ $output == /* && ! -e $output ]]
}

@test "a library that is not linked at address 0 is traced, wherever it is loaded" {
    cd "$BATS_TEST_TMPDIR"
    echo 'int atoi(const char *); void first(void) { for (int i = 0; i < 7; i++) atoi("1"); }' >first.c
    sed s/first/second/ first.c >second.c
    echo 'void first(void), second(void); int main(void) { first(); second(); }' >main.c
    for compiler in gcc musl-gcc; do
        need_command $compiler
        # Only one of the two can have the address, and each has inaccessible gaps.
        for name in first second; do
            compile $compiler . lib$name.so -shared -fPIC $name.c \
                -Wl,-Ttext-segment=0x10000000,-z,max-page-size=0x10000
        done
        compile $compiler . main main.c -lfirst -lsecond
        traced ./main
        assert_calls atoi=14 first=1 second=1
        assert_nothing_lost
    done
}

@test "a program that is started through its loader is traced" {
    for libc in glibc musl; do
        [ $libc = glibc ] || need_command musl-gcc
        loader=$(readelf -l $libc/counts | sed -n 's/.*interpreter: \(.*\)]/\1/p')
        run -0 traced "$loader" "$PWD/$libc/counts" plain 1000
        assert_calls lib_leaf=2000 atoi=1000 printf=1
        assert_nothing_lost
    done
    cd "$BATS_TEST_TMPDIR"
    gcc -fno-builtin -no-pie -o fixed -x c - <<<'int atoi(const char *); int main(void) { return atoi("0"); }'
    traced /lib64/ld-linux-x86-64.so.2 ./fixed
    assert_calls atoi=1
    gcc -static-pie -o static -x c - <<<'int main(void) { return 0; }'
    run -126 optrace ./static
    assert_contains "$output" "statically linked"
}

@test "a static program is refused, also as a script's interpreter" {
    cd "$BATS_TEST_TMPDIR"
    gcc -static -o static -x c - <<<'int main(void) { return 0; }'
    run -126 optrace ./static
    assert_contains "$output" "statically linked"
    assert_equal ${#lines[@]} 1
    echo "#! $PWD/static -x" >script
    chmod +x script
    run -126 optrace ./script
    assert_contains "$output" "statically linked"
}

@test "foreign, damaged and missing programs are refused" {
    cd "$BATS_TEST_TMPDIR"
    cp /bin/true foreign
    printf '\267' | dd of=foreign bs=1 seek=18 conv=notrunc status=none
    run -126 optrace ./foreign
    assert_contains "$output" "another architecture"
    head -c 20 /bin/true >foreign
    run -126 optrace ./foreign
    assert_contains "$output" "damaged"
    run -127 optrace no-such-command
    assert_contains "$output" "not in PATH"
}

@test "a setuid program is refused" {
    need_root
    cd "$BATS_TEST_TMPDIR"
    [[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "the file system ignores setuid"
    install -o 65534 -m 4755 /bin/true setuid
    run -126 optrace ./setuid
    assert_contains "$output" "is setuid"
}

@test "a program that never starts gets a message and no table" {
    cp glibc/counts "$BATS_TEST_TMPDIR/without-library"
    run -127 --separate-stderr optrace "$BATS_TEST_TMPDIR/without-library"
    assert_equal "$output" ""
    assert_contains "$stderr" "was not traced"
}

@test "bad flags and bad tables get one line, and no file is lost" {
    cd "$BATS_TEST_TMPDIR"
    echo precious >notes
    run -1 optrace --table notes true
    assert_contains "$output" "is not a table"
    assert_equal "$(cat notes)" precious
    run -1 optrace --dump notes
    assert_contains "$output" "is not a table"
    run -0 optrace --table table true
    run -0 optrace --table table true
    truncate -s 1M table
    run -1 optrace --dump table
    assert_contains "$output" "cut short"
    run -1 optrace --count --trace true
    run -1 optrace --only , true
    run -1 optrace --format=xml true
    run -1 optrace
    assert_equal ${#lines[@]} 1
}
