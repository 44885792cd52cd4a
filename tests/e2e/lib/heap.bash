# For tests of the heap: `load lib/common`, `load lib/daemon`, then `load lib/heap`.
# shellcheck disable=SC2034 # the tests use these variables

HEAP_LIBRARY=$OP_BUILD/lib/.libs/libopheap.so
KNOWN_C_LEAKS='leak_aligned_alloc 4
leak_calloc 2
leak_despite_child 10
leak_despite_realloc 9
leak_in_child 11
leak_malloc 1
leak_memalign 5
leak_posix_memalign 3
leak_realloc 7
leak_reallocarray 8
leak_valloc 6'
KNOWN_C_FREES='gone_by_exec 1
gone_by_free 1
gone_by_realloc 2
gone_by_thread 1'
KNOWN_CXX_LEAKS='leak_aligned 4
leak_array 2
leak_new 1
leak_nothrow 3'

need_heap() {
    [ "$(uname -m)" = x86_64 ] || skip "the heap is sampled on x86-64 only"
    [ "$(id -u)" = 0 ] || [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] ||
        skip "users may not profile here"
}

# mebibytes PATTERN SPECIFICATION...: prints the matching functions by name, each with its MiB.
mebibytes() {
    checked report_json "${@:2}" |
        jq -r --arg pattern "$1" '.rows[] | select(.symbol | test($pattern)) | "\(.symbol) \(.weight / 1048576)"' |
        LC_ALL=C sort
}

# record_heap [FLAG...] -- COMMAND...: fails unless it prints what it prints without the library.
# $ALLOCATOR is preloaded into the command, but not into operf, which may have a sanitizer.
record_heap() {
    local flags=() alone
    while [ "$1" != -- ]; do
        flags+=("$1")
        shift
    done
    shift
    alone=$(LD_PRELOAD=${ALLOCATOR:-} "$@")
    [ -z "${ALLOCATOR:-}" ] || set -- env "LD_PRELOAD=$HEAP_LIBRARY:$ALLOCATOR" "$@"
    run -0 --separate-stderr operf -d "$SESSION" --heap "${flags[@]}" "$@"
    # shellcheck disable=SC2154 # run sets it
    assert_equal "$output" "$alone"
}

# Starts workloads/heap/service.c as $SERVICE, on one CPU, so that its records go to one buffer.
start_service() {
    mkfifo orders
    : >obeyed
    spawn taskset -c "$(taskset -pc $$ | grep -o '[0-9]*$')" \
        env "LD_PRELOAD=$HEAP_LIBRARY" "$BATS_FILE_TMPDIR/service" orders >>obeyed
    SERVICE=$SPAWNED
    order .
}

# order LETTER: returns once the service has obeyed.
order() {
    printf %s "$1" >orders
    wait_until grep -q "$1\$" obeyed
}
