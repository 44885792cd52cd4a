#!/usr/bin/env bats
# What binaries and debug files add to a report, and oparchive, which keeps them.
# packages: gcc binutils
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/sessions

compile() {
    gcc -g -O0 -DSTEP="$1" "${@:2}" -o "$APP" "$WORKLOADS/report/lines.c"
}

# record [NAME]: ten samples in hidden(), whose name the recorder saw only if it is given.
record() {
    local bounds
    bounds="symbol $(address_of "$APP" hidden) 16 ${1:-}"
    make_session "$SESSION" <<EOF
event cycles 1000
image file $APP 0x10000000 0x10010000 "$(build_id "$APP")" $(stat -c '%s %Y' "$APP")
${BOUNDS-$bounds}
thread 7 7 $APP
sample 10 $(address_of "$APP" hidden 4)
EOF
}

place() {
    checked report -lg --format=json "$@" | jq -r '.rows[0] | "\(.symbol) \(.file // "" | sub(".*/"; "")):\(.line)"'
}

split_debug_file() {
    objcopy --only-keep-debug "$APP" "$APP.debug"
    objcopy --strip-all --add-gnu-debuglink="$APP.debug" "$APP"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    mkdir bin
    SESSION=$PWD/session APP=$PWD/bin/app
    HIDDEN="hidden lines.c:$(grep -n 'hidden begins' "$WORKLOADS/report/lines.c" | cut -d: -f1)"
    compile 1
}

@test "-g reads the sampled file, wherever -p or -R finds it, and never a rebuilt one" {
    record hidden
    assert_equal "$(place)" "$HIDDEN"
    mkdir -p kept "root$PWD/bin"
    cp "$APP" kept
    cp "$APP" "root$APP"
    compile 2
    run -0 --separate-stderr place
    assert_equal "$output" "hidden :null"
    assert_contains "$stderr" "$APP has changed since it was sampled"
    assert_equal "$(place -p nowhere,kept)" "$HIDDEN"
    assert_equal "$(place -R root)" "$HIDDEN"
}

@test "a program may be named by a link to it, or by a command that leads to it" {
    record hidden
    ln -s app bin/alias
    assert_equal "$(total ./bin/alias)" 10
    assert_equal "$(PATH=$PATH:$PWD/bin total alias)" 10
}

@test "a file without a build id is known by its size and time" {
    compile 1 -Wl,--build-id=none
    record hidden
    oparchive --session-dir "$SESSION" -o archive
    assert_equal "$(place)" "$HIDDEN"
    touch -d yesterday "$APP"
    assert_equal "$(place)" "hidden :null"
    assert_equal "$(place archive:archive)" "$HIDDEN"
}

@test "a debug file names what the recorder could not, unless it is another build's" {
    record
    split_debug_file
    assert_equal "$(rows)" "10 hidden"
    assert_equal "$(report --format=folded)" "app;hidden 10"
    mv "$APP" sampled
    compile 2
    split_debug_file
    mv sampled "$APP"
    assert_contains "$(rows)" "10 app+0x"
}

@test "a debug file also names code whose bounds the recorder did not know" {
    BOUNDS='' record
    split_debug_file
    assert_equal "$(place)" "$HIDDEN"
    assert_equal "$(report --format=folded)" "app;hidden 10"
    assert_equal "$(report --format=jsonl | jq -c '[.symbol, .stack]')" '["hidden",["hidden"]]'
    rm "$APP.debug"
    assert_equal "$(rows)" "10 $APP"
}

@test "a report with much unnamed code says why, and its advice works" {
    record
    mkdir kept
    cp "$APP" kept
    strip "$APP"
    DEBUGINFOD_URLS='' run -0 --separate-stderr rows
    assert_contains "$stderr" "100.0% of the samples are in unnamed code of $APP: it is stripped; install its debug package"
    assert_contains "$stderr" "may have build id $(build_id "$APP"): set DEBUGINFOD_URLS"
    DEBUGINFOD_URLS=file://$PWD/empty DEBUGINFOD_CACHE_PATH=$PWD/cache run -0 --separate-stderr rows
    assert_contains "$stderr" "The servers in DEBUGINFOD_URLS gave nothing"
    compile 2
    run -0 --separate-stderr rows
    assert_contains "$stderr" "has been rebuilt or replaced since it was sampled"
    rm "$APP"
    run -0 --separate-stderr rows
    assert_contains "$stderr" "cannot be read here"
    run -0 --separate-stderr rows -p kept
    assert_equal "$output|$stderr" "10 hidden|"
    run -0 --separate-stderr report
    assert_equal "$stderr" ""
}

@test "a little unnamed code gets no notice, and an unnamed kernel gets its own" {
    printf '%s\n' "event cycles 1" "image file /gone 0x1000 0x9000 aa11" "symbol 0x2000 16 main" \
        "image kernel vmlinux 0xffffffff81000000 0xffffffff82000000" "thread 7 7 /gone" \
        "sample 95 0x2000" "sample 5 0x3000" "at 9" "sample 100 0xffffffff81001000" | make_session "$SESSION"
    run -0 --separate-stderr rows --until @1700000005
    assert_equal "$stderr" ""
    run -0 --separate-stderr rows
    assert_equal "${#stderr_lines[@]}" 1
    assert_contains "$stderr" "50.0% of the samples are in unnamed code of vmlinux: the recorder found no symbols"
}

@test "an archive stands alone, with its debug files, and is private" {
    record
    split_debug_file
    chmod u+s "$APP"
    run -0 oparchive --session-dir "$SESSION" -l
    assert_equal "${lines[*]:0:2}" "$APP $(realpath "$APP.debug")"
    oparchive --session-dir "$SESSION" -o archive
    assert_equal "$(stat -c %a archive)" 700
    [ ! -u "archive$APP" ]
    run -1 oparchive --session-dir "$SESSION" -o archive
    assert_contains "$output" "already holds a session 'current'"
    rm -r bin session
    mv archive moved
    assert_equal "$(place archive:moved)" "$HIDDEN"
}

@test "oparchive leaves out a file that is no longer the sampled one" {
    record hidden
    compile 2
    run -0 oparchive --session-dir "$SESSION" -o archive
    assert_contains "$output" "left out $APP: it has changed since it was sampled"
    [ ! -e "archive$APP" ]
    assert_equal "$(rows archive:archive)" "10 hidden"
}

@test "oparchive writes nothing outside the archive, whatever path a profile names" {
    APP=/..$APP record hidden
    run -0 oparchive --session-dir "$SESSION" -o deep/archive
    assert_contains "$output" "its path is relative, or has '..' in it"
    assert_equal "$(ls deep)" archive
}
