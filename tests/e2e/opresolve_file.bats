#!/usr/bin/env bats
# opresolve -e: symbols, PLT stubs, DWARF and debug files.
# packages: binutils lld:ld.lld mold clang dwz xz-utils elfutils:eu-elfcompress binutils-gold:ld.gold

load lib/common
load ../workloads/image/common

setup_file() {
    build_chain "$BATS_FILE_TMPDIR/chain"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp "$BATS_FILE_TMPDIR/chain" .
    PROBE=$(address_of chain probe)
}

need_x86() {
    [ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
}

@test "an address gives its inline chain, innermost first" {
    assert_chain -e chain "$PROBE"
    run -0 opresolve -e chain "$PROBE"
    [[ $output == "$PROBE innermost at $IMAGE/chain.c:"*", inlined into middle at "*", inlined into interpret at "* ]]
}

@test "every linker and kind of program" {
    need_command ld.gold ld.lld mold
    build_chain chain.o -c -fPIC -ffunction-sections
    for linker in bfd gold lld mold; do
        for kind in -pie -no-pie -shared; do
            gcc chain.o -pthread -fuse-ld=$linker $kind -o linked
            assert_chain -e linked "$(address_of linked probe)"
        done
    done
}

@test "DWARF 3 to 5, 64-bit, split, after LTO, from clang, and in an object file" {
    need_command clang
    for flags in -gdwarf-3 -gdwarf-4 -gdwarf64 -gsplit-dwarf "-gsplit-dwarf -gdwarf-4" -flto -c; do
        # shellcheck disable=SC2086 # several flags
        build_chain variant $flags
        assert_chain -e variant "$(address_of variant probe)"
    done
    for flags in -gdwarf-4 -gdwarf-5; do
        COMPILER=clang build_chain variant $flags
        assert_chain -e variant "$(address_of variant probe)"
    done
}

@test "compressed sections" {
    for method in zlib zlib-gnu zstd; do
        objcopy --compress-debug-sections=$method chain packed || skip "objcopy lacks $method"
        assert_chain -e packed "$PROBE"
    done
}

@test "a compressed table of symbols, or of their names" {
    need_command eu-elfcompress
    strip -g chain
    local main
    main=$(address_of chain main)
    for sections in .symtab .strtab '.s[yt][mr]tab'; do
        eu-elfcompress -q --force --permissive -t zlib -n "$sections" -o packed chain
        readelf -SW packed | grep -q 'tab .* C '
        assert_equal "$(names -e packed "$main")" main
        assert_contains "$(opresolve -e packed --symbol main)" "$main main"
    done
}

@test "a function that the linker discarded claims no address" {
    {
        echo 'volatile int v; void discarded(void) {'
        yes 'v++;' | head -n 1000
        echo '}'
    } >discarded.c
    build_chain collected discarded.c -ffunction-sections -Wl,--gc-sections
    assert_chain -e collected "$(address_of collected probe)"
    run -0 opresolve -e collected 0x10 "$(address_of collected _start)"
    assert_lacks "$output" discarded
}

@test "without DWARF: the symbol and the object's path; without symbols: where the function starts" {
    strip -g chain -o symbols
    assert_equal "$(opresolve -e symbols --format=json "$PROBE" | jq -c .frames)" \
        '[{"function":"interpret","file":"symbols","line":null}]'
    strip chain -o stripped
    assert_equal "$(opresolve -e stripped "$PROBE")" \
        "$PROBE stripped+$(address_of chain interpret) in stripped"
    assert_equal "$(opresolve -e stripped --format=json 0xffffffff | jq -c .frames)" \
        '[{"function":null,"file":null,"line":null}]'
}

@test "symbols without a size, aliases and nested functions, in 32 and 64 bits" {
    need_x86
    for bits in 32 64; do
        gcc -m$bits -shared -nostdlib "$IMAGE/sizes.s" -o sizes.so
        places=()
        for place in marker "spin 3" "unsized 7" bare outer inner label "label 4" public_name tail; do
            # shellcheck disable=SC2086 # a symbol and an offset
            places+=("$(address_of sizes.so $place)")
        done
        assert_equal "$(names -e sizes.so "${places[@]}")" \
            "marker spin unsized bare outer inner outer null public_name after_tail"
        expected="null null unsized null outer inner outer null public_name null"
        for how in --discard-all --strip-all; do
            strip $how sizes.so -o stripped.so
            assert_equal "$(names -e stripped.so "${places[@]}")" "$expected"
        done
        # Without section headers too: zero their offset, count and name index.
        dd if=/dev/zero of=stripped.so bs=1 conv=notrunc status=none seek=$((bits / 4 + 24)) count=$((bits / 8))
        dd if=/dev/zero of=stripped.so bs=1 conv=notrunc status=none seek=$((bits * 3 / 8 + 36)) count=4
        assert_equal "$(names -e stripped.so "${places[@]}")" "$expected"
    done
}

# plt_address FILE OFFSET
plt_address() {
    printf '%#x\n' $((0x$(readelf -SW "$1" | sed -n 's/.* \.plt *PROGBITS *\([0-9a-f]*\).*/\1/p') + $2))
}

# The names of what caller() calls, in order.
callees() {
    objdump -d --disassemble=caller "$1" | awk '/call +[0-9a-f]+ </ { print $(NF - 1) }' |
        names -e "$1" | grep -o '[a-z_]*@plt' | xargs
}

@test "PLT stubs of every linker, with IBT, immediate binding and ifuncs, in 32 and 64 bits" {
    need_x86
    need_command ld.gold ld.lld mold
    for bits in 32 64; do
        gcc -m$bits -O1 -fPIC -fcf-protection -c "$IMAGE/stubs.c"
        for linker in bfd "bfd -Wl,-z,ibtplt" "bfd -Wl,-z,now" gold lld "lld -Wl,-z,force-ibt" mold; do
            # shellcheck disable=SC2086 # a linker and its flags
            gcc -m$bits -shared -nostdlib stubs.o -fuse-ld=$linker -o stubs.so
            assert_equal "$bits $linker: $(callees stubs.so)" \
                "$bits $linker: imported@plt also_pointed_to@plt chosen@plt"
        done
        # With IBT a stub has a second half, which runs once to bind it.
        gcc -m$bits -shared -nostdlib stubs.o -Wl,-z,ibtplt -o stubs.so
        assert_contains "$(names -e stubs.so "$(plt_address stubs.so 20)" "$(plt_address stubs.so 36)")" imported@plt
    done
}

@test "another machine's file" {
    need_command clang ld.lld
    clang --target=aarch64-linux -O1 -g -fPIC -shared -nostdlib -fuse-ld=lld "$IMAGE/stubs.c" -o arm.so
    assert_equal "$(names -e arm.so "$(plt_address arm.so 32)" "$(plt_address arm.so 60)" | xargs -n 1 | sort | xargs)" \
        "also_pointed_to@plt imported@plt"
    clang --target=powerpc-linux -O1 -g -fPIC -shared -nostdlib -fuse-ld=lld "$IMAGE/plugin.c" -o big_endian.so
    run -0 opresolve -e big_endian.so "$(address_of big_endian.so plugin_entry)"
    assert_contains "$output" "plugin_entry at $IMAGE/plugin.c:"
}

@test "a debug file is found by build id and by debug link" {
    split_debug chain
    id=$(build_id_of chain)
    mkdir -p "store/.build-id/${id:0:2}" .debug
    cp chain.debug "store/.build-id/${id:0:2}/${id:2}.debug"
    mv chain.debug linked.dbg
    assert_equal "$(names -e chain "$PROBE")" null
    assert_chain -e chain --debug-dir store "$PROBE"
    objcopy --add-gnu-debuglink=linked.dbg chain
    assert_chain -e chain "$PROBE"
    mv linked.dbg .debug
    ln -s ../chain store/link
    assert_chain -e store/link "$PROBE"
    assert_contains "$(opresolve -e chain --symbol interpret)" " interpret in chain"
}

@test "a debug file of another build is never used" {
    build_chain other -Wl,--build-id=0x1234567890
    split_debug other
    strip chain
    id=$(build_id_of chain)
    mkdir -p "store/.build-id/${id:0:2}"
    cp other.debug "store/.build-id/${id:0:2}/${id:2}.debug"
    mkfifo chain.debug
    assert_equal "$(names -e chain --debug-dir store "$PROBE")" null
    objcopy --add-gnu-debuglink=other.debug chain
    assert_equal "$(names -e chain "$PROBE")" null
}

@test "without a build id, the debug link's checksum decides" {
    build_chain plain -Wl,--build-id=none
    probe=$(address_of plain probe)
    split_debug plain
    objcopy --add-gnu-debuglink=plain.debug plain
    assert_chain -e plain "$probe"
    echo >>plain.debug
    assert_equal "$(names -e plain "$probe")" null
}

@test "dwz's shared file, and only the right one" {
    need_command dwz
    for format in "" --dwarf-5; do
        cp chain first && cp chain second
        dwz $format -m shared.dwz -M "$PWD/shared.dwz" first second
        assert_chain -e first "$PROBE"
        build_chain third -O0 && cp third fourth
        dwz $format -m shared.dwz third fourth
        assert_equal "$(opresolve -e first --format=json "$PROBE" | jq -c '[.frames[].function]')" \
            '[null,null,"interpret"]'
    done
}

@test "MiniDebugInfo adds to the exported names" {
    gcc -O1 -shared -fPIC "$IMAGE/plugin.c" -o plugin.so
    places=("$(address_of plugin.so first_worker)" "$(address_of plugin.so plugin_entry)")
    split_debug plugin.so
    objcopy -S --keep-symbol=first_worker plugin.so.debug mini
    rm plugin.so.debug
    xz mini
    objcopy --add-section .gnu_debugdata=mini.xz plugin.so
    assert_equal "$(names -e plugin.so "${places[@]}")" "first_worker plugin_entry"
}

@test "input may be untidy, and a bad word costs only itself" {
    upper=${PROBE^^}
    printf '\xef\xbb\xbf%s\r\n\n  # a note\n\t%s , %s # why\n%s' "$PROBE" "$upper" "${PROBE#0x}" "$PROBE" >input
    assert_equal "$(names -e chain <input)" "interpret interpret interpret interpret"
    run -1 --separate-stderr opresolve -e chain --format=json <<<"$PROBE"$'\nmain\n'"$PROBE"
    assert_equal "$(jq -r .address <<<"$output" | xargs)" "$PROBE null $PROBE"
    # shellcheck disable=SC2154 # run sets it
    assert_contains "$stderr" "line 2: 'main' is not an address"
}

@test "a long line costs only itself, and an endless one is refused" {
    { echo "$PROBE" && head -c 3M /dev/zero | tr '\0' 1 && echo && echo "$PROBE"; } >input
    run -1 --separate-stderr opresolve -e chain --format=json <input
    assert_equal "$(jq -r .address <<<"$output" | xargs)" "$PROBE null $PROBE"
    assert_contains "$stderr" "line 2: '1111"
    run -1 timeout 20 opresolve -e chain </dev/zero
    assert_contains "$output" "starts a line of over 1 MiB"
    assert_contains "$output" "line 1 does not end"
}

@test "a hostile name stays text on one line" {
    objcopy --redefine-sym interpret=$'a"\\\e[2J\n\xff' chain
    run -0 opresolve -e chain "$PROBE"
    assert_equal "${#lines[@]}" 1
    assert_lacks "$output" $'\e'
    assert_equal "$(opresolve -e chain --format=json "$PROBE" | jq -ac '.frames[-1].function')" \
        '"a\"\\\u001b[2J\n\ufffd"'
}

@test "a string section that does not end is not read past" {
    objcopy --dump-section .debug_str=names chain
    tr '\0' x <names >endless
    objcopy --update-section .debug_str=endless chain
    name=$(opresolve -e chain --format=json "$PROBE" | jq -r '.frames[0].function')
    # Later versions of libdw drop a string that does not end.
    [[ $name == null || $name == innermostx* && $(<endless) == *"$name"x ]]
    assert_equal "$(names -e chain "$PROBE")" interpret
}

@test "a file that is cut short gives what is left, and a notice" {
    head -c -100 chain >partial
    run -0 opresolve -e partial "$PROBE"
    assert_contains "$output" "partial is cut short"
    assert_contains "$output" "partial+$(address_of chain interpret)"
}

@test "each mistake gets one line" {
    mkfifo fifo
    while IFS='|' read -r words message; do
        # shellcheck disable=SC2086 # several words
        run -1 opresolve $words
        assert_equal "${#lines[@]}" 1
        assert_contains "$output" "$message"
    done <<END
0x10|one of -e FILE, --pid PID and --kernel
-e chain --kernel 0x10|one of -e FILE
-e absent 0x10|cannot open absent
-e $IMAGE/chain.c 0x10|not an ELF file
-e fifo 0x10|not a regular file
-e chain 0x10 main|'main' is not an address
-e chain --modules 0x10|one thing at a time
-e chain --symbol absent|no symbol is called absent
-e chain --symbol main --in libz|no module is called libz
-e chain --format=xml 0x10|text or json
--pid 2147483647 --modules|there is no process
END
}
