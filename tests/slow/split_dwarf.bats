#!/usr/bin/env bats
# Inlined calls from split DWARF: in .dwo files, in object files and in .dwp packages.
# packages: binutils clang llvm:llvm-dwp jq
# shellcheck disable=SC2154 # run sets $stderr

load ../e2e/lib/common
load ../workloads/image/common

setup() {
    need_command clang llvm-dwp
    cd "$BATS_TEST_TMPDIR" || return
}

# build COMPILER FLAG...: a program of several optimized units.
build() {
    rm -f ./*.o ./*.dwo ./*.dwp
    "$1" -D_GNU_SOURCE -O2 -g -I"$OP_SOURCE" "${@:2}" -c "$IMAGE/chain.c" \
        "$OP_SOURCE"/libutil/{table,range_map}.c
    "$1" ./*.o -pthread -o program -Wl,--unresolved-symbols=ignore-all
}

# Prints the chain at every third byte of the code, and any notice.
all_chains() {
    local start size
    read -r start size < <(readelf -SW program | sed -n 's/.* \.text *PROGBITS *//p' | awk '{ print $1, $3 }')
    seq $((0x$start)) 3 $((0x$start + 0x$size)) | xargs printf '%x\n' | opresolve -e program 2>&1
}

# expect COMPILER FLAG...: notes the chains of the same code with ordinary DWARF.
expect() {
    build "$@"
    all_chains >expected
    assert_between "$(grep -c 'inlined into' expected)" 100 100000
}

@test "gcc's split units give the chains of ordinary DWARF, loose and in a package" {
    for flags in -gdwarf-4 -gdwarf-5; do
        expect gcc $flags
        build gcc $flags -gsplit-dwarf
        all_chains | diff expected -
        # llvm-dwp 14 does not end on gcc's DWARF 5, and the dwp of binutils knows only DWARF 4.
        [ $flags = -gdwarf-4 ] || continue
        dwp -e program
        rm ./*.dwo
        all_chains | diff expected -
    done
}

@test "so do clang's, also when they are left in the object files" {
    for flags in -gdwarf-4 -gdwarf-5 "-gdwarf-5 -ffunction-sections" "-gdwarf-4 -fsplit-dwarf-inlining"; do
        # shellcheck disable=SC2086 # several flags
        expect clang $flags
        # shellcheck disable=SC2086
        build clang $flags -gsplit-dwarf=single
        all_chains | diff expected -
        llvm-dwp -e program -o program.dwp
        rm ./*.o
        all_chains | diff expected -
    done
}

@test "a package may be compressed or lie in a debug folder, and a damaged one does no harm" {
    COMPILER=clang build_chain chain.o -c -gsplit-dwarf
    clang chain.o -pthread -o chain
    mkdir debug
    llvm-dwp chain.dwo -o whole
    rm chain.dwo
    for method in zlib zstd; do
        objcopy --compress-debug-sections=$method whole debug/chain.dwp
        assert_chain -e chain --debug-dir debug "$(address_of chain probe)"
    done
    local probe size
    probe=$(address_of chain probe)
    size=$(stat -c %s whole)
    for ((at = 64; at < size; at += size / 60)); do
        cp whole chain.dwp
        printf '\377\377\377\177' | dd of=chain.dwp bs=1 seek=$at conv=notrunc status=none
        assert_equal "$(checked names -e chain "$probe" 2>/dev/null)" interpret
    done
}

@test "split DWARF is found beside a program that has moved, and its loss is reported once" {
    build_chain chain.o -c -gsplit-dwarf
    mkdir moved
    gcc chain.o -pthread -o moved/chain
    mv chain.dwo moved
    local probe
    probe=$(address_of moved/chain probe)
    assert_chain -e moved/chain "$probe"
    COMPILER=clang build_chain moved/chain.o -c -gsplit-dwarf
    run -0 --separate-stderr opresolve -e moved/chain "$probe" "$probe"
    assert_lacks "$output" "inlined into"
    assert_contains "$output" "interpret at $IMAGE/chain.c"
    assert_contains "$stderr" "chain.dwo is missing, unreadable or of another build"
    assert_equal "$(wc -l <<<"$stderr")" 1
}
