#!/usr/bin/env bats
# opprobe, and probes placed with opprobe.h.
# packages: gcc g++ binutils jq strace systemtap-sdt-dev
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/probe

setup_file() {
    compile hits gcc -O2 hits.c -ldl
    compile types gcc -O2 -std=c99 -Wall -Wextra -Wpedantic -Wshadow -Werror types.c
    compile libplugin.so gcc -O2 -shared -fPIC plugin.c
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    TMP=$BATS_TEST_TMPDIR
}

teardown() {
    end_spawned
}

# start_any COMMAND...: runs it as $PROGRAM, until it is ready.
start_any() {
    : >"$TMP/ready"
    spawn "$@" >"$TMP/ready"
    PROGRAM=$SPAWNED
    wait_until grep -q ready "$TMP/ready"
}

start() {
    start_any ./hits "$@"
}

# attach ARGUMENT...: runs opprobe on it as $TRACER, until that has attached.
attach() {
    : >"$TMP/notices"
    spawn opprobe "$@" --pid "$PROGRAM" 2>"$TMP/notices"
    TRACER=$SPAWNED
    wait_until grep -q attached "$TMP/notices"
}

need_bpf_counting() {
    need_uprobes
    grep -q 'define HAVE_BPF' "$OP_BUILD/config.h" || skip "this build has no BPF program"
    [ -e /sys/kernel/btf/vmlinux ] || skip "the kernel has no BTF"
}

# As a command's last step, this prints the kinds of opprobe's BPF links.
# shellcheck disable=SC2016 # the command's shell expands it
SHOW_LINKS='cat /proc/$PPID/fdinfo/* 2>/dev/null | sed -n "s/^link_type:.//p"'

@test "readelf reads the notes, and only a probe that is tested has a semaphore" {
    run -0 readelf -n types
    assert_equal "$(grep -c 'Provider: types' <<<"$output")" 12
    assert_contains "$output" "Name: linux"
    assert_equal "$(grep -c 'Semaphore: 0x0*$' <<<"$output")" 9
    assert_equal "$(readelf -SW types | grep -cE ' \.(probes|stapsdt\.base) ')" 2
}

@test "an idle probe is one nop, and a lazy one evaluates nothing" {
    need_x86_64
    echo 'void f(int a, char *b) { OP_PROBE(p, n, a, b, 3); }' |
        gcc -O2 -fcf-protection=none -include "$OP_SOURCE/client/opprobe/opprobe.h" -xc -c - -o "$TMP/f.o"
    assert_equal "$(objdump -d "$TMP/f.o" | awk -F'\t' 'NF == 3 { print substr($3, 1, 3) }' | xargs)" "nop ret"
    assert_equal "$(./types)" "attached 0 evaluations 0"
}

@test "OP_PROBE_DISABLE leaves no notes" {
    compile disabled gcc -DOP_PROBE_DISABLE -Wall -Wextra -Werror types.c
    assert_equal "$(./disabled)" "attached 0 evaluations 0"
    assert_equal "$(opprobe list --format=json disabled | jq -c .probes)" "[]"
}

@test "list shows sites, types and semaphores, of a file or a process" {
    opprobe list --format=json types >"$TMP/list"
    assert_equal "$(jq -r '.probes[] | select(.name == "narrow" or .name == "floats") |
        .arguments[].type' "$TMP/list" | xargs)" "float32 float64 float64 float64 int8 uint8 int16 uint16"
    assert_equal "$(jq -r '.probes[] | select(.semaphore).name' "$TMP/list" | xargs)" "guarded lazy lazy_none"
    LD_PRELOAD=$PWD/libplugin.so start loop 1 "$TMP/never"
    run -0 opprobe list --pid "$PROGRAM"
    [[ $output =~ hits:end\ +3\ +no\ +int64 ]]
    [[ $output =~ libplugin.so.*plugin:fired\ +[12]\ +yes ]]
}

@test "every kind of argument has its value" {
    need_uprobes
    check_types ./types
}

@test "a million hits count as a million" {
    need_uprobes
    assert_equal "$(hits hits:tick -- ./hits loop 1000000)" tick=1000000
}

@test "threads and children count, and a bystander does not, with or without a cgroup and BPF" {
    need_uprobes
    for flags in "" --no-cgroup --no-bpf "--no-cgroup --no-bpf"; do
        start loop 5000 "$TMP/go$flags"
        # The command lets the bystander run, and waits for it.
        # shellcheck disable=SC2086 # none or several
        assert_equal "$(hits $flags ./hits:hits:tick -- sh -c "touch '$TMP/go$flags'; ./hits family 1000
            while grep -qs '^State:.[^Z]' /proc/$PROGRAM/status; do sleep 0.01; done")" tick=6000
    done
}

@test "attaching to a process covers the threads and children that it makes, for two tracers at once" {
    need_uprobes
    start family 5000 "$TMP/go"
    attach count --no-bpf --format=json -o "$TMP/other.json" hits:tick
    other=$TRACER
    attach count --format=json -o "$TMP/count.json" hits:tick
    ./hits loop 100
    touch "$TMP/go"
    wait "$TRACER"
    wait "$other"
    assert_equal "$(counted)" tick=30000
    cmp "$TMP/count.json" "$TMP/other.json"
}

@test "attaching covers older descendants, orphans and inner namespaces, and outlasts another tracer" {
    need_uprobes
    mkfifo "$TMP/end"
    # cat reads until the orphan has ended.
    start_any sh -c "(./hits family 100 '$TMP/go'; (unshare -pf ./hits family 10 &) | cat; echo done) & read -r _ <'$TMP/end'"
    attach count --format=json -o "$TMP/count.json" hits:tick
    opprobe count --duration 1ms hits:tick --pid "$PROGRAM"
    touch "$TMP/go"
    wait_until grep -q "done" "$TMP/ready"
    echo >"$TMP/end"
    wait "$TRACER"
    assert_equal "$(counted)" tick=660
}

@test "inside a PID namespace, a stranger that gets a traced process's number does not count" {
    need_uprobes
    mkfifo "$TMP/"{number,over}
    # The next pid can be chosen, for this namespace alone.
    cat >"$TMP/script" <<END
{
    read -r pid <"$TMP/number"
    echo \$((pid - 1)) >/proc/sys/kernel/ns_last_pid
    ./hits loop 1000 &
    wait
    echo \$((\$! - pid)) >"$TMP/over"
} &
opprobe count "\$@" --no-cgroup --format=json -o "$TMP/count.json" ./hits:hits:tick -- sh -c '
    ./hits family 10 & wait; echo \$! >"$TMP/number"; read -r distance <"$TMP/over"; echo \$distance'
END
    for flag in --format=json --no-bpf; do
        run -0 unshare -pf --mount-proc sh "$TMP/script" "$flag"
        assert_equal "$output $(counted)" "0 tick=60"
    done
}

@test "each probe has the sum of its sites, with or without BPF" {
    need_uprobes
    for flag in --format=json --no-bpf; do
        assert_equal "$(hits "$flag" hits:begin hits:end hits:tick -- ./hits spans 2)" "begin=4 end=5 tick=0"
    done
}

@test "a plain count is left to BPF, unless that is turned off or refused" {
    need_bpf_counting
    count=(opprobe count --format=json -o "$TMP/count.json" ./hits:hits:tick)
    command=(-- sh -c "./hits family 10; $SHOW_LINKS")
    run -0 "${count[@]}" "${command[@]}"
    [[ $output =~ perf|uprobe_multi ]]
    run -0 "${count[@]}" --no-cgroup "${command[@]}"
    [[ $output =~ perf|uprobe_multi && $output =~ raw_tracepoint ]]
    run -0 "${count[@]}" --no-bpf "${command[@]}"
    assert_equal "$output$(counted)" tick=60
    # LeakSanitizer cannot work in a process that is traced.
    ASAN_OPTIONS="${ASAN_OPTIONS:-} detect_leaks=0" run -0 strace -o /dev/null -e trace=bpf \
        -e inject=bpf:error=EPERM "${count[@]}" --no-cgroup "${command[@]}"
    assert_equal "$output$(counted)" tick=60
}

@test "a count in BPF loses nothing while opprobe is stopped" {
    need_bpf_counting
    start family 5000 "$TMP/go"
    attach count --buffer-size 4k --format=json -o "$TMP/count.json" hits:tick
    kill -STOP "$TRACER"
    touch "$TMP/go"
    wait "$PROGRAM"
    kill -CONT "$TRACER"
    wait "$TRACER"
    assert_equal "$(jq -c '[.lost, .probes[0].hits]' "$TMP/count.json")" "[0,30000]"
}

@test "a trace of many threads is whole and in time order" {
    need_uprobes
    opprobe trace --format=json -o "$TMP/trace" hits:tick -- ./hits family 3000
    assert_equal "$(jq -sc '[length, (map(.time) | . == sort), (map(.pid) | unique | length),
        (group_by(.tid) | map(map(.args[0]) == [range(3000)]))]' "$TMP/trace")" \
        "[18000,true,3,[true,true,true,true,true,true]]"
}

@test "a semaphore is raised while attached, and lowered when the tracer ends or is killed" {
    need_uprobes
    start watch 0 "$TMP/raised"
    for flag in --format=text --no-bpf; do
        for signal in TERM KILL; do
            attach count "$flag" hits:watched >"$TMP/$signal"
            wait_until test -e "$TMP/raised"
            kill -"$signal" "$TRACER"
            wait_until test ! -e "$TMP/raised"
            wait "$TRACER" || [ "$signal" = KILL ]
        done
        grep -qE '[1-9][0-9]* +hits:watched' "$TMP/TERM"
    done
    run -0 opprobe count --duration 10ms hits:watched --pid "$PROGRAM"
}

@test "a program that is written over a traced one gets none of its breakpoints" {
    need_uprobes
    cd "$TMP"
    # check_overwriting ARGUMENT...: hits is attached to last, and so is left to the background.
    check_overwriting() {
        cp --remove-destination "$BATS_FILE_TMPDIR/hits" hits
        opprobe count "$@" -- true
        cp "$BATS_FILE_TMPDIR/hits" hits
        start loop 1 never
        # A page with a breakpoint is a private copy.
        assert_equal "$(awk '/ r-xp .*hits$/ { code = 1 } code && /^Anonymous:/ { print $2; exit }' "/proc/$PROGRAM/smaps")" 0
    }
    check_overwriting --no-bpf './hits:hits:*'
    # With BPF, it is the number of files that makes detaching slow.
    for copy in copy{1..20}; do cp hits "$copy"; done
    check_overwriting ./copy{1..20}:hits:tick ./hits:hits:tick
}

@test "a library that is opened later loses no hit, however it is named" {
    need_uprobes
    for probe in plugin:fired '*:fired' ./libplugin.so:plugin:fired libplugin:plugin:fired; do
        assert_equal "$(hits "$probe" -- ./hits plugin 100 ./libplugin.so)" fired=101
    done
    assert_equal "$(hits --no-bpf plugin:fired -- ./hits plugin 100 ./libplugin.so)" fired=101
    assert_equal "$(hits --no-cgroup plugin:fired -- ./hits plugin 100 ./libplugin.so)" fired=101
}

@test "waiting for libraries does not break one with static thread-local storage" {
    need_uprobes
    echo '__thread char b[9000]; char *f(void) { return b; }' |
        gcc -xc -shared -fPIC -ftls-model=initial-exec - -o libtls.so
    compile with_tls gcc hits.c -ldl -Wl,--no-as-needed "$PWD/libtls.so"
    assert_equal "$(hits plugin:fired -- ./with_tls plugin 1 ./libplugin.so)" fired=2
}

@test "an argument that names a variable of several files is the one of the probe's file" {
    need_uprobes
    need_x86_64
    [ -e /usr/include/sys/sdt.h ] || [ -e /usr/include/x86_64-linux-gnu/sys/sdt.h ] || skip "needs sys/sdt.h"
    cd "$TMP"
    mkdir a b
    # unit NAME DECLARATION
    unit() {
        echo "#include <sys/sdt.h>
            $2;
            LINKAGE void in_$1(void) { DTRACE_PROBE1(demo, $1, level); }
            void $1(void) { in_$1(); }"
    }
    unit one 'static volatile char level = 11' >a/same.c
    unit two 'static volatile char level = 22' >b/same.c
    unit three 'extern volatile char level' >third.c
    echo 'char level = 33; void one(void), two(void), three(void);
        int main(void) { one(); two(); three(); }' >main.c
    for flags in "-g -DLINKAGE=" -DLINKAGE=static; do
        # shellcheck disable=SC2086 # several flags
        gcc -O1 -fno-inline $flags a/same.c b/same.c third.c main.c -o namesakes
        assert_equal "$(values 'demo:*' -- ./namesakes | xargs)" "one [11] two [22] three [33]"
    done
    # Nothing tells which file a global function is from, and a guess could be wrong.
    gcc -O1 -fno-inline -DLINKAGE= a/same.c b/same.c third.c main.c -o namesakes
    assert_equal "$(values demo:one -- ./namesakes)" "one [null]"
}

@test "strings are exact from the stack and the file, marked late from the heap, and safe to show" {
    need_uprobes
    run -0 values --string 0,1,2,3:4,5 hits:strings -- ./hits strings 3
    assert_equal "$output" 'strings ["literal", "local 3", "a \"heap\"\u000a\u001b[31m�", "counted", 7, null]'
    assert_equal "$(jq -c .late "$TMP/trace.json")" "[2]"
    run -0 opprobe trace -s 2 hits:strings -- ./hits strings 3
    assert_contains "$output" '~"a \"heap\"\x0a\x1b[31m\xff"'
}

@test "other tools' operands are decoded, and an unreadable one is null" {
    need_uprobes
    need_x86_64
    for flags in "-fPIE -pie" "-fno-PIE -no-pie"; do
        # shellcheck disable=SC2086 # two words
        compile operands gcc -O1 $flags operands.c
        assert_equal "$(values 'odd:*' -- ./operands)" "pitfalls [77, 201, -42, null, 2]
registers [186, -103, 47769, -17767, 4275878553, -19088743, 4294967295]
memory [11, 13, 2.5, null, null]
no_base [5]
in_data []
rust [-1]
rust [2]"
        assert_equal "$(jq -c .late "$TMP/trace.json" | head -3 | xargs)" "[2] [] [0,1]"
    done
    objcopy -R .stapsdt.base operands baseless 2>/dev/null
    assert_equal "$(opprobe list --sites baseless | tail -n +2)" "$(opprobe list --sites operands | tail -n +2)"
}

@test "a histogram of an argument" {
    need_uprobes
    run -0 hits --histogram 0 hits:tick -- ./hits loop 10
    assert_equal "$(jq -c '.probes[0].histogram | [.min, .mean, .max, (.buckets[] | [.low, .high, .count])]' \
        "$TMP/count.json")" "[0,4.5,9,[0,0,1],[1,1,1],[2,3,2],[4,7,4],[8,15,2]]"
    run -0 opprobe count --histogram arg1 types:floats types:narrow types:none -- ./types
    [[ $output =~ -4\ \.\.\ -2\ +1 && $output =~ 128\ \.\.\ 255\ +1 ]]
    assert_contains "$output" "1 were unreadable"
}

@test "latency pairs nested hits, by thread or by key" {
    need_uprobes
    for key in --format=json --key=0; do
        run -0 hits --latency "$key" hits:begin hits:end -- ./hits spans 5
        # Each span has a sleep of 2 ms in it.
        assert_equal "$(jq -c '.latency_ns | [.count, .min >= 2000000, .unmatched_starts, .unmatched_ends]' \
            "$TMP/count.json")" "[10,true,0,1]"
    done
}

@test "lost hits are counted and shown" {
    need_uprobes
    start loop 20000 "$TMP/go"
    attach count --no-bpf --buffer-size 4k --format=json -o "$TMP/count.json" hits:tick
    kill -STOP "$TRACER"
    touch "$TMP/go"
    wait "$PROGRAM"
    kill -CONT "$TRACER"
    wait "$TRACER"
    assert_equal "$(jq -c '[.lost > 0, .lost + .probes[0].hits]' "$TMP/count.json")" "[true,20000]"
    grep -q 'hits were lost.*--buffer-size' "$TMP/notices"
}

@test "the command's status is passed on, and its cgroup is removed" {
    need_uprobes
    run -7 opprobe count ./hits:hits:tick -- sh -c 'cat /proc/self/cgroup; exit 7'
    group=$(sed -n 's/^0:://p' <<<"$output")
    [[ $group != *opprobe.* ]] || [[ ! -e /sys/fs/cgroup$group && ! -e /sys/fs/cgroup/unified$group ]]
    run -143 opprobe trace -s 0 ./hits:hits:tick -- sh -c 'kill -TERM $$'
    run -127 opprobe count hits:tick -- ./missing
    run -126 opprobe count -o /dev/null ./hits:hits:tick -- /etc/passwd
    run -1 opprobe trace -o /dev/full hits:tick -- ./hits loop 1
    assert_contains "$output" "No space left"
}

@test "an unknown probe lists the near matches" {
    run -1 opprobe count hits:tikc -- ./hits timed 1
    assert_equal "$output" "opprobe: no probe hits:tikc in ./hits or what it loads; nearest: hits:tick (see opprobe list)"
    echo earlier >"$TMP/results"
    run -1 opprobe count -o "$TMP/results" ./hits:HITS:string -- true
    assert_equal "$(<"$TMP/results")" earlier
    assert_contains "$output" "nearest: hits:strings"
    run -1 opprobe count tick -- ./hits
    assert_contains "$output" "[FILE:]PROVIDER:NAME"
    need_uprobes
    run -1 opprobe count other:thing -- ./hits loop 1
    assert_contains "$output" "no probe other:thing"
}

@test "a damaged note is skipped with a warning" {
    objcopy --dump-section .note.stapsdt="$TMP/notes" types "$TMP/copy"
    # The first note's size, its address, and its type.
    for offset in 7 22 8; do
        cp "$TMP/notes" "$TMP/damaged"
        printf '\177' | dd of="$TMP/damaged" bs=1 seek=$offset conv=notrunc status=none
        objcopy --update-section .note.stapsdt="$TMP/damaged" types "$TMP/copy"
        run -0 --separate-stderr opprobe list --format=json "$TMP/copy"
        assert_contains "$stderr" "skipping a damaged"
        assert_equal "$(jq '.probes | length' <<<"$output")" 11
    done
}

@test "bad files and flags get one line" {
    mkfifo "$TMP/fifo"
    for words in "list $TMP/fifo" "list /etc/passwd" "list nothing-of-that-name" "list ." list "" \
        "list --pid 2147483647" "count a:b" "trace --histogram 0 a:b -- true" "count --latency a:b -- true" \
        "trace -s 12 a:b -- true" "list --format=xml hits" "count ./missing:a:b -- true"; do
        # shellcheck disable=SC2086 # several words
        run -1 opprobe $words
        assert_equal "${#lines[@]}" 1
    done
}

@test "missing privilege is named" {
    need_uprobes
    share_tmpdir
    cp hits "$(command -v opprobe)" "$TMP"
    run -1 as_nobody "$TMP/opprobe" count hits:tick -- "$TMP/hits" timed 1
    assert_equal "$output" "opprobe: no permission to attach to probes: run as root (with sudo), or with CAP_SYS_ADMIN"
}
