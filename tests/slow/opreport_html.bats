#!/usr/bin/env bats
# --format=html in a real browser. The checks are in tests/workloads/html/check_page.py.
# packages: chromium:chromium python3 bsdutils:script
# shellcheck disable=SC2154 # run sets $stderr

load ../e2e/lib/common
load ../e2e/lib/sessions

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# page NAME [ARGUMENT...] <SCRIPT: writes NAME.html.
page() {
    SESSION=$PWD/$1
    make_session "$SESSION"
    report --format=html -o "$1.html" "${@:2}"
}

# program LINE...: a session of one program, which has a file and generated code.
program() {
    printf '%s\n' stacks "event cycles 1000" "thread 7 7 /bin/app" \
        "image anon anon 0x700000 0x800000" "image file /bin/app 0x1000 0x90000 aa11" "$@"
}

# f0 calls f1, and so on to f59. Beside them is a function with a 10,000th of the samples.
deep_stack() {
    program "symbol 0x8000 0x100 needle" "sample 1 0x8010"
    awk 'BEGIN {
        for (f = 0; f < 60; f++) printf "symbol 0x%x 0x100 f%d\n", 4096 + f * 256, f
        printf "sample 9999"
        for (f = 0; f < 60; f++) printf " 0x%x", 4096 + f * 256
        print ""
    }'
}

many_stacks() {
    program
    awk 'BEGIN {
        for (f = 0; f < 300; f++) printf "symbol 0x%x 0x100 f%d\n", 4096 + f * 256, f
        for (i = 0; i < 100000; i++) {
            if (i && i % 1000 == 0) print "at", i / 1000
            printf "sample %d", 1 + i % 3
            for (rest = i + 100000; rest; rest = int(rest / 4))
                printf " 0x%x", 4096 + (rest % 4 + rest % 7 * 40) * 256 + (rest % 4 == 3) * 1024
            print ""
        }
    }'
}

@test "the page works with mouse and keyboard, offline, in both schemes and at 100,000 stacks" {
    need_command chromium
    two_programs | page two
    program "symbol 0x1000 0x100 native" "range 0x700000 0x700100 generated" \
        "image kernel vmlinux 0xffffffff81000000 0xffffffff82000000" \
        "symbol 0xffffffff81001000 0x100 kernel" \
        "sample 1 0x1010" "sample 1 0x700010" "sample 1 0xffffffff81001010" | page kinds
    program "symbol 0x1000 0x100 grows" "symbol 0x2000 0x100 shrinks" "symbol 0x3000 0x100 gone" \
        "sample 2 0x1010" "sample 6 0x2010" "sample 2 0x3010" "at 10" "sample 90 0x1010" \
        "sample 10 0x2010" | page difference '{' until:@1700000005 '}' '{' since:@1700000005 '}'
    page hostile <<EOF
host '</title><b>'
event '<i>e' 1
image anon anon 0x70000 0x80000
thread 7 7 '/bin/<b>"'
range 0x70000 0x70100 '</script><script>document.title=1</script>'
range 0x71000 0x71100 '<img src=x onerror=f()>&amp;$(printf '\033\377')漢'
sample 2 0x70010
sample 1 0x71010
EOF
    varying_period | page weights
    { interpreted_program a.py && printf '%s\n' "image anon anon 0x700000 0x800000" \
        "line 0 0 9 A.java inner" "line 0 1 3 A.java" "range 0x700000 0x700100 outer" \
        "sample 10 0x700010"; } | page frames
    program "symbol 0x1000 0x100 _ZN4json5parseEi" "symbol 0x2000 0x100 _ZN4json5parseEd" \
        "symbol 0x3000 0x100 _ZN7storage6engine10compaction9Scheduler18pick_next_level_upEv" \
        "sample 3 0x3010 0x1010" "sample 2 0x3010 0x2010" "image cut [truncated] 0x100 0x200" \
        "sample 1 0x100 0x3010" "counter 0 4" | page names
    deep_stack | page deep
    many_stacks | page large
    SESSION=$PWD/large
    assert_equal "$(report --format=folded | wc -l)" 100000
    report -l --format=json >large.json
    python3 -B "$WORKLOADS/html/check_page.py"
}

@test "HTML is not written to a terminal, and a closed pipe is no error" {
    two_programs | page two
    run -1 script -qec "opreport --session-dir two --format=html" /dev/null
    assert_contains "$output" "add -o profile.html"
    run -0 bash -c 'set -o pipefail; opreport --session-dir two --format=html | head -c 1'
}
