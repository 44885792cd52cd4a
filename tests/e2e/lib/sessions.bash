# Exact sessions, written from a script; see tests/workloads/report/make_session.c.

# make_session DIR [NAME] <SCRIPT
make_session() {
    mkdir -p "$1/samples/${2:-current}"
    chmod go-w "$1/samples/${2:-current}"
    "$OP_BUILD/tests/make-session" "$1/samples/${2:-current}"
}

build_id() {
    readelf -n "$1" | awk '/Build ID/ { id = $3 } END { print id ? id : "none" }'
}

# address_of FILE SYMBOL [PLUS]: where the symbol lies if the file is mapped at 0x10000000.
address_of() {
    printf '%#x\n' $((0x10000000 + 0x$(nm "$1" | awk -v name="$2" '$3 == name { print $1 }') + ${3:-0}))
}

# A web server with two threads, and a database that shares its C library, over three seconds.
two_programs() {
    cat <<'EOF'
label release 41
label zone east
stacks
event cycles 1000
image file /srv/web 0x10000000 0x10010000 aa11
symbol 0x10001000 0x100 main
symbol 0x10002000 0x100 _ZN4http5parseEPKci
symbol 0x10003000 0x100 walk
image file /srv/db 0x20000000 0x20010000 bb22
symbol 0x20001000 0x100 scan
image file /gone/libc.so.6 0x30000000 0x30010000 cc33
symbol 0x30001000 0x100 memcpy
image kernel vmlinux 0xffffffff81000000 0xffffffff82000000
symbol 0xffffffff81001000 0x100 sys_read
thread 10 10 /srv/web web /system.slice/web.service
sample 40 0x10001010 0x10002010
sample 10 0x10001010 0x10002020 0x30001010
at 1
thread 10 11 /srv/web worker /system.slice/web.service
cpu 1
sample 20 0x10001020 0x10003010 0x10003010 0x10003010 0x10003020
at 60
thread 20 20 /srv/db db /system.slice/docker-4f1c9d2b7a6e4f1c9d2b7a6e4f1c9d2b7a6e.scope
sample 18 0x20001010
sample 7 0x20001010 0x30001010
sample 5 0x20001010 0xffffffff81001010
EOF
}

# interpreted_program FILE: main() in FILE calls work(), which spends half of its time in malloc().
# An address in the runtime's image is 0x1000000000 + (FUNCTION << 24) + LINE.
interpreted_program() {
    cat <<EOF
stacks
event cycles 1000
image file /bin/python 0x1000 0x9000 aa11
symbol 0x2000 16 start
symbol 0x3000 16 eval
symbol 0x4000 16 malloc
image interpreted [python] 0x1000000000 0x2000000000
function 1 main $1 1
function 2 work $1 4
thread 7 7 /bin/python
sample 3 0x2000 0x3000/interpreter 0x1001000002 0x1002000006
sample 2 0x2000 0x3000/interpreter 0x1001000002 0x1002000005
sample 5 0x2000 0x3000/interpreter 0x1001000002 0x1002000006 0x4000
EOF
}

# `rare` has 90% of the samples, and `bulk` 99.1% of the weight.
varying_period() {
    printf '%s\n' stacks "event faults 0" "image file /bin/app 0x1000 0x9000 aa11" "thread 7 7 /bin/app" \
        "symbol 0x2000 16 main" "symbol 0x3000 16 rare" "symbol 0x4000 16 bulk" \
        "sample 90 0x2000 0x3000" "weight 991" "sample 10 0x2000 0x4000"
}

report() {
    opreport --session-dir "$SESSION" "$@"
}

# The rows of a report as "SAMPLES SYMBOL", joined by commas.
rows() {
    checked report -l --format=json "$@" | jq -r '[.rows[] | "\(.samples) \(.symbol)"] | join(", ")'
}

total() {
    checked report --format=json "$@" | jq .samples
}

# refused TEXT ARGUMENT...: status 1, no output, and one line on stderr that holds the text.
# shellcheck disable=SC2154 # run sets them
refused() {
    run -1 --separate-stderr report "${@:2}"
    assert_equal "$output" ""
    assert_equal "${#stderr_lines[@]}" 1
    assert_contains "$stderr" "$1"
}

# planted_spike MIDNIGHT: two Java containers and a service from 02:00 to 03:30, at 100 Hz, with a
# pause from 02:31:10 to 02:36. From 03:12 to 03:14 "web" takes 1.4 cores, and otherwise 0.2.
planted_spike() {
    cat <<EOF
epoch $1
stacks
event cpu-clock 10000000 time nanoseconds
image file /bin/java 0x1000 0x9000 aa11
symbol 0x2000 16 main
symbol 0x3000 16 serve
symbol 0x4000 16 compress
image file /bin/postgres 0x10000 0x19000 bb22
symbol 0x11000 16 scan
container /docker/aaaa web
container /docker/bbbb billing
container /system.slice/db.service db.service
EOF
    awk 'BEGIN {
        for (second = 7200; second < 12600; second++) {
            if (second >= 9070 && second < 9360)
                continue
            print "at " second "\nthread 1 1 /bin/java java /docker/aaaa\nsample 20 0x2000 0x3000"
            if (second >= 11520 && second < 11640)
                print "sample 120 0x2000 0x3000 0x4000"
            print "thread 2 2 /bin/java java /docker/bbbb\nsample 200 0x2000 0x3000"
            print "thread 3 3 /bin/postgres postgres /system.slice/db.service\nsample 50 0x11000"
        }
    }'
}
