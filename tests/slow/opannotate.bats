#!/usr/bin/env bats
# opannotate against objdump on the whole C library, and on real runtimes.
# packages: gcc binutils llvm:llvm-nm libc6-dbg nodejs:node default-jdk-headless:javac python3 jq
# shellcheck disable=SC2034,SC2154 # the helpers read $SESSION, and run sets $stderr

load ../e2e/lib/common
load ../e2e/lib/sessions
load ../e2e/lib/jit
load ../workloads/annotate/common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    SESSION=$PWD/session
}

teardown() {
    end_spawned
}

@test "every function of the C library has objdump's instructions, AVX-512 included" {
    local libc id
    libc=$(realpath "$(gcc -print-file-name=libc.so.6)")
    id=$(build_id "$libc")
    [ -f "/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug" ] || skip "libc6-dbg is not installed"
    sample_all "$libc" "/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug"
    assert_boundaries objdump "$libc" 200000
}

# assert_hot_code FILE SYMBOLS FLAG...: the marked line has most samples, and so have its instructions.
assert_hot_code() {
    local line
    line=$(line_of "$1")
    assert_between "$(ask "100 * ([.files[] | select(.state == \"older\") | .lines[] |
        select(.line == $line and (.source | contains(\"the hot line\"))) | .samples[0]] | add) / .samples" -i "${@:2}")" 50 100
    assert_between "$(ask "100 * ([.functions[].instructions[] | select(.line == $line and
        (.text // \"\" | test(\"^[a-z]\"))) | .samples[0]] | add) / .samples" -a -i "${@:2}")" 50 100
}

@test "Node: the hot line has its samples, in source and in machine code, until it is edited" {
    need_root
    need_command node
    cp "$JIT/hot.js" "hot one.mjs"
    profile --jit node "hot one.mjs" 1
    assert_hot_code hot.js 'JS:*hot *'
    assert_contains "$(annotate -as -t 20)" "// the hot line /* hot%20one.mjs:$(line_of hot.js) */"
    sed -i '1i // one more line' "hot one.mjs"
    run -0 --separate-stderr annotate -t 20
    assert_contains "$stderr" "hot one.mjs is newer than the sampled code"
}

@test "Java: the hot line has its samples, in source and in machine code" {
    need_root
    need_command java javac
    [ -e "$AGENTS/libjvmti_oprofile.so" ] || skip "the JVMTI agent was not built"
    javac -d . "$JIT/Hot.java"
    profile --jit java -cp . Hot 1
    assert_hot_code Hot.java '*Hot.*' -d "$JIT"
}

@test "debuginfod gives the source of the sampled build" {
    grep -q '^#define HAVE_DEBUGINFOD' "$OP_BUILD/config.h" || skip "built without debuginfod"
    cp "$ANNOTATE"/hot.[ch] .
    gcc -g -O1 -fdebug-prefix-map="$PWD"=/gone -o app hot.c
    sample_all "$PWD/app"
    local sources
    sources=site/buildid/$(build_id app)/source/gone
    mkdir -p "$sources"
    mv hot.c "$sources"
    spawn python3 -u -m http.server --bind 127.0.0.1 --directory site 0 >log 2>&1
    wait_until grep -q 'port [0-9]' log
    assert_equal "$(ask '.files[0].state')" missing
    DEBUGINFOD_URLS=http://127.0.0.1:$(sed -n 's/.* port \([0-9]*\).*/\1/p' log)
    export DEBUGINFOD_URLS DEBUGINFOD_CACHE_PATH=$PWD/cache no_proxy=127.0.0.1
    assert_equal "$(ask '.files[0].state')" fetched
    assert_contains "$(annotate)" "/* work begins */ /* work total:"
}

@test "the vdso has its instructions" {
    need_root
    printf '%s\n' '#include <time.h>' 'int main(void) { struct timespec now;' \
        'while (clock() < 300000) for (int i = 0; i < 9999; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now); }' |
        gcc -O1 -x c -o clock -
    profile ./clock
    assert_equal "$(ask '[.functions[] | select(.image == "[vdso]") | .instructions[].text != null] | unique' -a)" '[true]'
}
