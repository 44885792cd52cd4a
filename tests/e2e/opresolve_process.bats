#!/usr/bin/env bats
# opresolve --pid and --kernel, and libopresolve.
# packages: binutils lld:ld.lld pkgconf:pkg-config

load lib/common
load ../workloads/image/common

# build_user OUTPUT SOURCE [FLAG...]: against the build's libopresolve.
build_user() {
    local sanitizer
    read -ra sanitizer < <(sed -n 's/^SANITIZER_CFLAGS = //p' "$OP_BUILD/Makefile") || true
    gcc -D_GNU_SOURCE -O1 -g -pthread "${sanitizer[@]}" -I"$OP_SOURCE/client/opresolve" -o "$@" \
        -L"$OP_BUILD/lib/.libs" -Wl,-rpath,"$OP_BUILD/lib/.libs" -lopresolve -lm
}

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    build_chain chain
    gcc -O1 -g -shared -fPIC "$IMAGE/plugin.c" -o plugin.so
    gcc -O1 -g -shared -fPIC -DWORKER=other_worker "$IMAGE/plugin.c" -o other.so
    build_user resolver_user "$IMAGE/resolver_user.c"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp "$BATS_FILE_TMPDIR"/{chain,*.so} .
}

teardown() {
    end_spawned
}

serve() {
    exec "$@" <requests >replies
}

# start COMMAND...: runs chain.c, as $SPAWNED, and reads the addresses that it tells.
start() {
    rm -f requests replies
    mkfifo requests replies
    spawn serve "$@"
    exec {REQUESTS}>requests {REPLIES}<replies
    read -r INTERPRET PROBE COUNTER MALLOC <&"$REPLIES"
}

tell() {
    echo "$*" >&"$REQUESTS"
    read -r REPLY <&"$REPLIES"
}

symbol() {
    opresolve --pid "$SPAWNED" --format=json --symbol "$@" | jq -r .address
}

# "PATH START END" for each file with code, from the kernel's own list.
mapped_files() {
    awk '$6 ~ /^(\/|\[vdso)/ { split($1, range, "-"); sub(/^0+/, "", range[1]); sub(/^0+/, "", range[2])
             if (!($6 in first)) first[$6] = range[1]
             last[$6] = range[2]; if ($2 ~ /x/) code[$6] }
         END { for (path in code) print path, "0x" first[path], "0x" last[path] }' "/proc/$SPAWNED/maps" | sort
}

@test "modules and biases equal /proc/PID/maps, PIE or not, with dlopened libraries" {
    need_command ld.lld
    for flags in -pie -no-pie -fuse-ld=lld; do
        build_chain program $flags
        start ./program
        tell open ./plugin.so
        entry=$REPLY
        expected=$(mapped_files)
        tell map ./other.so
        opresolve --pid "$SPAWNED" --modules --format=json >modules
        assert_equal "$(jq -r '.modules[] | "\(.path) \(.start) \(.end)"' modules | sort)" "$expected"
        assert_equal "$(jq -r '.modules[0] | "\(.path) \(.bias) \(.build_id)"' modules)" \
            "$PWD/program $(printf 0x%x $((INTERPRET - $(address_of program interpret)))) $(build_id_of program)"
        assert_equal "$(jq -r '.modules[] | select(.path | endswith("plugin.so")).bias' modules)" \
            "$(printf 0x%x $((entry - $(address_of plugin.so plugin_entry))))"
        assert_chain --pid "$SPAWNED" "$PROBE"
    done
}

@test "symbols: static ones, variables, libraries and the vdso" {
    start ./chain
    assert_equal "$(symbol interpret) $(symbol counter) $(symbol malloc)" "$INTERPRET $COUNTER $MALLOC"
    assert_equal "$(symbol malloc --in libc)" "$MALLOC"
    assert_equal "$(names --pid "$SPAWNED" "$MALLOC")" malloc
    run -1 opresolve --pid "$SPAWNED" --symbol malloc --in chain
    run -0 opresolve --pid "$SPAWNED" "$(symbol clock_gettime --in '[vdso]')"
    assert_contains "$output" " clock_gettime "
}

@test "a static program, one started through the loader, and one whose first thread has ended" {
    build_chain static -static 2>/dev/null
    start ./static
    assert_chain --pid "$SPAWNED" "$PROBE"
    start "$(readelf -l chain | sed -n 's/.*interpreter: \(.*\)]/\1/p')" ./chain
    assert_chain --pid "$SPAWNED" "$PROBE"
    if [ "$(id -u)" = 0 ]; then
        assert_equal "$(opresolve --pid "$SPAWNED" --modules --format=json | jq -r '.modules[0].path')" "$PWD/chain"
    fi
    start ./chain threaded
    wait_until has_ended "$SPAWNED"
    assert_chain --pid "$SPAWNED" "$PROBE"
}

@test "replaced files keep their own names, or have none" {
    need_root
    share_tmpdir
    start setpriv --reuid=65534 --regid=65534 --clear-groups ./chain
    tell open ./plugin.so
    worker=$(symbol first_worker)
    mv other.so plugin.so
    rm chain
    assert_chain --pid "$SPAWNED" "$PROBE"
    assert_equal "$(names --pid "$SPAWNED" "$worker")" first_worker

    cp "$OP_BUILD/bin/opresolve" .
    run -0 as_nobody ./opresolve --pid "$SPAWNED" "$PROBE" "$worker"
    assert_contains "$output" "inlined into interpret"
    assert_lacks "$output" _worker
    run -1 as_nobody ./opresolve --pid $$ --modules
    assert_contains "$output" "run as its user, or as root"
}

@test "a program in another mount namespace, with its debug file there" {
    need_root
    unshare -m true || skip "cannot make a mount namespace"
    mkdir inside place
    cp chain inside/program
    split_debug inside/program
    cp other.so place/program
    start unshare -m sh -c 'mount --bind inside place && exec place/program'
    assert_chain --pid "$SPAWNED" "$PROBE"
}

@test "as a coprocess it answers each line at once, and follows dlopen and dlclose" {
    start ./chain
    mkfifo questions answers
    # shellcheck disable=SC2016 # the inner shell expands $0
    spawn sh -c 'exec opresolve --pid $0 <questions >answers' "$SPAWNED"
    exec {questions}>questions {answers}<answers
    offset=$(($(address_of plugin.so first_worker) - $(address_of plugin.so plugin_entry)))
    for worker in first_worker other_worker; do
        tell open ./plugin.so
        address=$(printf %#x $((REPLY + offset)))
        echo "$address" >&"$questions"
        read -r -t 60 answer <&"$answers"
        assert_contains "$answer" "$address $worker at "
        tell close
        cat other.so >plugin.so
    done
    echo "$address" >&"$questions"
    read -r -t 60 answer <&"$answers"
    assert_equal "$answer" "$address ??"
}

kernel_address_of() {
    awk -v name="$1" '$3 == name { print "0x" $1; exit }' /proc/kallsyms
}

need_kallsyms() {
    [[ $(kernel_address_of _stext) == 0x*[1-9a-f]* ]] || skip "the kernel hides its addresses"
}

@test "the kernel's names and addresses equal kallsyms" {
    need_kallsyms
    address=$(kernel_address_of schedule)
    assert_equal "$(opresolve --kernel --symbol schedule)" "$address schedule in vmlinux"
    assert_equal "$(names --kernel "$address" "$(printf %#x $((address + 5)))" 0x1000)" "schedule schedule null"
    assert_equal "$(opresolve --kernel --modules --format=json | jq -r '.modules[0] | "\(.path) \(.start)"')" \
        "vmlinux $(kernel_address_of _stext)"
}

@test "the kernel has lines from a debug file with its build id" {
    need_kallsyms
    grep -qsa GNU /sys/kernel/notes || skip "the kernel has no build id"
    id=$(opresolve --kernel --modules --format=json | jq -r '.modules[0].build_id')
    assert_between "${#id}" 16 128 "the length of the build id '$id'"
    mkdir -p "store/.build-id/${id:0:2}"
    stand_in=store/.build-id/${id:0:2}/${id:2}.debug
    build_chain "$stand_in" -Wl,--build-id=0x"$id",--defsym=_stext=_start
    bias=$(($(kernel_address_of _stext) - $(address_of "$stand_in" _start)))
    assert_chain --kernel --debug-dir store "$(printf %#x $((bias + $(address_of "$stand_in" probe))))"
}

@test "libopresolve: modules equal the loader's list" {
    ln -s "$BATS_FILE_TMPDIR/resolver_user" alias
    ./alias modules ./plugin.so
}

@test "libopresolve: symbols, also in a forked child" {
    "$BATS_FILE_TMPDIR/resolver_user" symbols ./plugin.so
    "$BATS_FILE_TMPDIR/resolver_user" fork ./plugin.so
}

@test "libopresolve: addresses, into buffers of any size" {
    "$BATS_FILE_TMPDIR/resolver_user" addresses ./plugin.so
}

@test "libopresolve: threads that load and unload libraries" {
    "$BATS_FILE_TMPDIR/resolver_user" threads ./plugin.so
}

@test "libopresolve: native names for a vmprof profile, and its unnamed code" {
    "$BATS_FILE_TMPDIR/resolver_user" vmprof ./plugin.so
}

@test "libopresolve exports what its header declares, and nothing else" {
    assert_equal "$(nm -D --defined-only "$OP_BUILD/lib/.libs/libopresolve.so" | awk '$2 != "A" { print $3 }' | sort)" \
        "$(sed -n 's/^[a-z]* \(opresolve_[a-z_]*\)(.*/\1@@OPRESOLVE_1/p' "$OP_SOURCE/client/opresolve/opresolve.h" | sort)"
    assert_contains "$(pkg-config --libs "$OP_BUILD/client/opresolve/opresolve.pc")" -lopresolve
}

@test "the example VM profiles itself" {
    build_user vm "$OP_SOURCE/client/opresolve/example_vm.c" -O2
    run -0 ./vm +c
    assert_contains "$output" "interpret is at 0x"
    assert_between "$(awk '/% collatz_steps \(example_vm.c\)/ { print $1 + 0 }' <<<"$output")" 50 100
}
