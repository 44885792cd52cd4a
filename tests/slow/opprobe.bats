#!/usr/bin/env bats
# opprobe.h under other compilers, linkers and tracers; opprobe on other people's probes.
# packages: gcc g++ clang lld mold gcc-multilib gdb bpftrace systemtap-sdt-dev python3 default-jdk-headless
# packages: binutils-gold:ld.gold

load ../e2e/lib/common
load ../e2e/lib/probe

STRICT=(-Wall -Wextra -Wpedantic -Wshadow -Werror)

setup() {
    need_uprobes
    need_x86_64
    cd "$BATS_FILE_TMPDIR" || return
}

@test "values are right with gcc and clang, in C and C++, on x86-64 and i386" {
    need_command clang
    for compiler in "gcc -O0 -static" "clang -O2 -no-pie" "g++ -xc++ -O2" "gcc -m32 -O2" "clang -m32 -O0"; do
        echo "$compiler"
        # shellcheck disable=SC2086 # several words
        compile types $compiler "${STRICT[@]}" types.c
        check_types ./types
    done
}

@test "probes survive templates, LTO and --gc-sections under every linker" {
    need_command clang++ ld.lld ld.gold mold
    for compiler in "g++ -O0" "g++ -O2 -flto -fuse-ld=gold" "g++ -O2 -fuse-ld=mold" \
        "clang++ -O2 -flto -fuse-ld=lld" "clang++ -std=c++11 -O1 -fuse-ld=lld"; do
        echo "$compiler"
        # shellcheck disable=SC2086 # several words
        compile cxx $compiler "${STRICT[@]}" -ffunction-sections -Wl,--gc-sections first.cc second.cc
        readelf -SW cxx | grep -qF .stapsdt.base
        ./cxx
        check_cxx ./cxx
    done
}

@test "AArch64 notes are made and listed" {
    need_command clang ld.lld
    echo 'int f(int a, char *b, float c) { OP_PROBE(p, plain, a, b, c, -5); return OP_PROBE_LAZY(p, lazy); }' |
        clang --target=aarch64-linux-gnu -O2 -shared -fPIC -nostdlib -fuse-ld=lld \
            -include "$OP_SOURCE/client/opprobe/opprobe.h" -xc - -o arm.so
    assert_equal "$(opprobe list --format=json arm.so | jq -r '.probes[] | .semaphore, .arguments[][]' | xargs)" \
        "true false int32 exact uint64 exact float32 exact int32 exact"
}

@test "gdb stops at our probes and sees their values" {
    need_command gdb
    compile for_gdb gcc -O2 types.c
    # shellcheck disable=SC2016 # gdb's variables
    run gdb -nx -batch -ex 'info probes' -ex 'break -probe types:narrow' -ex 'break -probe types:lazy' -ex run \
        -ex 'printf "got %d %d %d %d\n", $_probe_arg0, $_probe_arg1, $_probe_arg2, $_probe_arg3' -ex continue \
        -ex 'printf "lazy %d\n", $_probe_arg0' -ex continue ./for_gdb
    [[ $output =~ stap\ +types\ +twelve ]]
    assert_contains "$output" "got -1 200 -300 60000"
    assert_contains "$output" "lazy 1"
    assert_contains "$output" "attached 1 evaluations 1"
}

@test "bpftrace hits our probes and sees their values" {
    need_command bpftrace
    compile for_bpftrace gcc -O2 types.c
    bpftrace -e 'i:ms:1 { exit(); }' >/dev/null 2>&1 || skip "bpftrace does not work here"
    run bpftrace -c ./for_bpftrace -e '
        usdt:./for_bpftrace:types:wide { printf("got %d %u %ld %lu\n", arg0, arg1, arg2, arg3); }
        usdt:./for_bpftrace:types:strings { printf("%s %s\n", str(arg0), str(arg1)); }
        usdt:./for_bpftrace:types:lazy { printf("lazy %d\n", arg0); }'
    assert_contains "$output" "got -70000 4000000000 -5000000000 18446744073709551615"
    assert_contains "$output" "stack literal"
    assert_contains "$output" "lazy 1"
}

@test "opprobe and bpftrace count the same probe at once" {
    need_command bpftrace
    compile hits gcc -O2 hits.c
    bpftrace -e 'i:ms:1 { exit(); }' >/dev/null 2>&1 || skip "bpftrace does not work here"
    for flag in --format=text --no-bpf; do
        run -0 opprobe count "$flag" ./hits:hits:tick -- \
            bpftrace -e 'usdt:./hits:hits:tick { @ = count(); }' -c './hits loop 1234'
        [[ $output =~ @:\ 1234 && $output =~ 1234\ +hits:tick ]]
    done
}

@test "probes past the number that BPF counts are counted by perf events" {
    grep -q 'define HAVE_BPF' "$OP_BUILD/config.h" || skip "this build has no BPF program"
    grep -qw bpf_uprobe_multi_link_attach /proc/kallsyms || skip "this kernel would take minutes to detach"
    {
        echo '#include <opprobe.h>'
        echo 'int main(void) { for (int i = 0; i < 3; i++) {'
        printf 'OP_PROBE(many, p%d);\n' {1..4098}
        echo '} }'
    } >many.c
    compile many gcc "$PWD/many.c"
    for flag in --format=json --no-cgroup; do
        hits "$flag" './many:many:*' -- ./many >/dev/null
        assert_equal "$(jq -c '[.probes[].hits] | [length, unique]' "$BATS_TEST_TMPDIR/count.json")" "[4098,[3]]"
    done
}

@test "probes from <sys/sdt.h> have their values" {
    for flags in -O0 -O2 "-O2 -m32" "-O2 -m32 -fno-PIE -no-pie"; do
        echo "$flags"
        # shellcheck disable=SC2086 # several words
        compile theirs gcc $flags -idirafter "/usr/include/$(gcc -print-multiarch)" systemtap.c
        assert_equal "$(values theirs:values -- ./theirs)" "values [1234, -5, 99]"
    done
}

@test "Python's probes, which have semaphores, name its functions" {
    readelf -n /usr/bin/python3 | grep -q function__entry || skip "this Python has no probes"
    cp /usr/bin/python3 python
    # Python 3.11 fires function__entry only while python:line is attached as well.
    printf 'import os\ndef marked(): pass\nfor _ in range(250): marked()\nos._exit(0)\n' >script.py
    values -s 0,1 python:function__entry python:line -- ./python -I -S script.py >calls
    assert_equal "$(grep -c '^function__entry .*script.py", "marked", 2]' calls)" 250
}

@test "libstdc++ is found among a program's libraries, and counts exceptions" {
    compile throws g++ -O1 throws.cc
    mkdir -p lib
    cp "$(g++ -print-file-name=libstdc++.so.6)" lib/
    readelf -n lib/libstdc++.so.6 | grep -q libstdcxx || skip "this libstdc++ has no probes"
    assert_equal "$(LD_LIBRARY_PATH=$PWD/lib hits 'libstdcxx:*' -- ./throws)" "catch=400 rethrow=0 throw=400"
    assert_contains "$(opprobe list libstdc++)" libstdcxx:throw
}

@test "libjvm's notes agree with readelf, and it is traced although java opens it later" {
    need_command java
    home=$(dirname "$(dirname "$(realpath "$(command -v java)")")")
    sites=$(readelf -n "$home/lib/server/libjvm.so" | grep -c NT_STAPSDT) || skip "this JVM has no probes"
    assert_equal "$(opprobe list --format=json "$home/lib/server/libjvm.so" |
        jq -c '[([.probes[].sites] | add), ([.probes[].arguments[] | select(.read == "unreadable")] | length)]')" "[$sites,0]"
    cp -rs "$home" jdk
    for file in bin/java lib/libjli.so lib/server/libjvm.so; do
        cp --remove-destination "$home/$file" "jdk/$file"
    done
    values -s 0:1 hotspot:class__loaded -- jdk/bin/java -version >classes
    assert_equal "$(grep -c '^class__loaded \["java/lang/Object", 16,' classes)" 1
}
