#!/usr/bin/env bats
# opresolve against llvm-symbolizer on large files, and against a debuginfod server of its own.
# packages: llvm:llvm-symbolizer libpython3-dbg libc6-dbg g++ clang rustc:rustc python3
# packages: pypy3 libunwind-dev

load ../e2e/lib/common
load ../workloads/image/common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

assert_agreement() {
    need_command llvm-symbolizer
    local percent
    percent=$(python3 "$IMAGE/agreement.py" "$1" "${2:-100000}")
    echo "# $percent% for $(basename "$1")" >&3
    assert_between "$percent" 99.9 100 "the agreement"
}

@test "C: 100,000 addresses of libpython" {
    libraries=(/usr/lib/*/libpython3*d.so.1.0)
    [ -f "${libraries[0]}" ] || skip "libpython3-dbg is not installed"
    assert_agreement "${libraries[0]}"
}

@test "C and assembly: libc's compressed debug file" {
    libc=$(gcc -print-file-name=libc.so.6)
    id=$(build_id_of "$libc")
    debug=/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug
    [ -f "$debug" ] || skip "libc6-dbg is not installed"
    assert_agreement "$debug" 20000
    assert_contains "$(opresolve -e "$libc" "$(address_of "$debug" __libc_malloc)")" " malloc at "
}

@test "C++ from GCC and clang" {
    need_command g++ clang++
    for compiler in g++ clang++; do
        $compiler -O2 -g "$IMAGE/templates.cc" -o "by_$compiler"
        assert_agreement "by_$compiler" 10000
        for name in vm::interpret "vm::interpret(std::vector<std::string> const&)"; do
            address=$(opresolve -e "by_$compiler" --format=json --symbol "$name" | jq -r .address)
            assert_equal "$(names -e "by_$compiler" --demangle=plain "$address")" vm::interpret
        done
    done
}

@test "Rust, with both of its manglings" {
    need_command rustc
    rustc -O -g "$IMAGE/words.rs"
    assert_agreement words 50000
    assert_equal "$(names -e words "$(opresolve -e words --symbol words::count_words | cut -d' ' -f1)")" words::count_words
    rustc -O -g -C symbol-mangling-version=v0 "$IMAGE/words.rs"
    assert_equal "$(names -e words "$(opresolve -e words --symbol words::main | cut -d' ' -f1)")" words::main
}

@test "PyPy names the native frames of its own profile through libopresolve" {
    need_command pypy3
    ! grep -q '^SANITIZER_CFLAGS = .' "$OP_BUILD/Makefile" || skip "PyPy cannot load a sanitized library"
    run -0 pypy3 "$IMAGE/self_profile.py" "$OP_BUILD/lib/.libs/libopresolve.so" profile
    [[ $output =~ ^[1-9][0-9]*\ 0$ ]] || fail "records added by the first and second call: $output"
    grep -aq 'n:deflate:[0-9]*:.' profile
}

# The protocol is plain files over HTTP. The real server cannot be told to listen on loopback only.
@test "debuginfod gives the debug file, which is cached, and checked like any other" {
    grep -q '^#define HAVE_DEBUGINFOD' "$OP_BUILD/config.h" || skip "built without debuginfod"
    build_chain chain
    probe=$(address_of chain probe)
    split_debug chain
    id=$(build_id_of chain)
    mkdir -p "site/buildid/$id"
    mv chain.debug "site/buildid/$id/debuginfo"
    assert_equal "$(names -e chain "$probe")" null

    spawn python3 -u -m http.server --bind 127.0.0.1 --directory site 0 >log 2>&1
    wait_until grep -q 'port [0-9]' log
    DEBUGINFOD_URLS=http://127.0.0.1:$(sed -n 's/.* port \([0-9]*\).*/\1/p' log)
    export DEBUGINFOD_URLS DEBUGINFOD_CACHE_PATH=$PWD/cache no_proxy=127.0.0.1
    assert_chain -e chain "$probe"
    rm "site/buildid/$id/debuginfo"
    assert_chain -e chain "$probe"

    rm -r cache
    build_chain "site/buildid/$id/debuginfo" -Wl,--build-id=0x1234567890
    assert_equal "$(names -e chain "$probe")" null
}
