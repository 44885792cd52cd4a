#!/usr/bin/env bats
# opannotate on exact sessions of real binaries, and on two real recordings.
# packages: gcc binutils clang lld llvm:llvm-objdump python3 jq
# shellcheck disable=SC2154,SC2030,SC2031 # run sets $stderr; a test may have sessions of its own

load lib/common
load lib/sessions
load lib/jit
load ../workloads/annotate/common

# at FILE MARK: the first address of that line of hot.c or hot.h, as the session maps ./hot.
at() {
    local address
    address=$(awk -v place="/$1:$(marked "$2" "$ANNOTATE/$1")" '
        /^; \// { found = substr($2, length($2) - length(place) + 1) == place }
        found && /^ +[0-9a-f]+:/ { print $1; exit }' ../listing)
    echo $((0x10000000 + 0x${address%:}))
}

function_named() {
    echo "symbol $(address_of hot "$1") 0x$(nm -S hot | awk -v name="$1" '$4 == name { print $2 }') $1"
}

# Builds ./hot as if in /gone/src, and scripts 100 samples of cycles and 10 of faults in it.
prepare() {
    cp "$ANNOTATE"/hot.[ch] .
    touch -d '1 hour ago' hot.[ch]
    "$1" -gdwarf-5 -O1 -fdebug-prefix-map="$PWD"=/gone/src -o hot hot.c
    llvm-objdump -dl --no-show-raw-insn hot >../listing 2>/dev/null
    cat >script <<EOF
$(function_named work)
$(function_named main)
sample 60 $(at hot.c 'the hot line')
sample 20 $(at hot.c 'the warm line')
sample 10 $(at hot.h 'the inlined line')
sample 4 $(at hot.c 'the call')
image kernel vmlinux 0xffffffff81000000 0xffffffff82000000
symbol 0xffffffff81001000 0x100 sys_read
sample 6 0xffffffff81001010
count 1
thread 10 11 /bin/other
sample 10 $(at hot.c 'the warm line')
EOF
}

setup_file() {
    for compiler in gcc clang; do
        mkdir "$BATS_FILE_TMPDIR/$compiler"
        (cd "$BATS_FILE_TMPDIR/$compiler" && prepare $compiler)
    done
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    SESSION=$PWD/session
}

# record [COMPILER]: the program is ./app, and its sources have moved to ./src.
record() {
    cp -a "$BATS_FILE_TMPDIR/${1:-gcc}" src
    mv src/hot app
    printf '%s\n' "event cycles 1000" "event faults 1" "$(file_image "$PWD/app")" "thread 10 10 $PWD/app" |
        cat - src/script | make_session "$SESSION"
}

states() {
    ask '[.files[].state] | join(" ")' "$@"
}

@test "each line has its share of each event, behind OProfile's margin" {
    record
    run -0 --separate-stderr annotate -s -d src
    assert_contains "$output" $' * Total samples for file : "/gone/src/hot.c"\n * Read from "src/hot.c"\n * \n *     84 84.0000     10 100.000\n'
    assert_contains "$output" $'\n    60 60.0000      0       0 :    SPIN(300000);'
    assert_contains "$output" $'\n    20 20.0000     10 100.000 :    SPIN(100000);'
    assert_contains "$output" $'\n    10 10.0000      0       0 :    return state ^ state'
    assert_contains "$output" '/* work begins */ /* work total:     90 90.0000     10 100.000 */'
    assert_contains "$stderr" "no source line: vmlinux is the kernel"
    annotate -d src --include-file hot.c | sed -n 's/^[ 0-9.]\{30\}://p' | sed 's| /\* [a-z]* total:.*||' | diff - src/hot.c
}

@test "symbols, files, thresholds and specifications narrow it" {
    record
    local files='[.files[] | "\(.file) \(.samples)"] | join(" ")'
    assert_equal "$(ask "$files" -i main)" "/gone/src/hot.c [4]"
    assert_equal "$(ask "$files" -e main event:cycles)" "/gone/src/hot.c [80] /gone/src/hot.h [10]"
    assert_equal "$(ask "$files" --include-file '*.h')" "/gone/src/hot.h [10,0]"
    assert_equal "$(ask "$files" --include-file ' /gone/ , x' --exclude-file src/hot.h)" "/gone/src/hot.c [84,10]"
    assert_equal "$(ask "$files" -t 11)" "/gone/src/hot.c [84,10]"
    assert_equal "$(ask "$files" --fold-inlines event:cycles)" "/gone/src/hot.c [94]"
    assert_equal "$(ask '[.columns[] | [.event, .split, .part]]' tid:10,11)" '[["cycles","tid",10],["faults","tid",11]]'
    assert_equal "$(ask '[.functions[].symbol]' -a -t 5)" '["work","sys_read"]'
    assert_equal "$(ask '[.functions[].symbol]' -a --include-file hot.c)" '["work","main"]'
}

@test "what cannot be done is refused in one line that says why" {
    record
    # shellcheck disable=SC2317 # refused calls it
    report() { annotate "$@"; }
    refused "no source file is left by --include-file" --include-file ot.c
    refused "no function is left by --threshold" -a -t 95 event:cycles
    refused "no sample has a source line: vmlinux is the kernel" -i sys_read
    refused "redirect the output" -a -o out
    refused "add --search-dirs" -b /gone
    refused "--syntax takes att|intel" -a --syntax arm
    refused "--search-dirs needs a value" -d ,
    refused "tgid:99" tgid:99
}

@test "a missing source still has its lines' counts, and is found by each flag for that" {
    record
    run -0 --separate-stderr annotate event:cycles
    assert_contains "$output" $'\n    60 60.0000 :/* line '"$(marked 'the hot line') */"
    assert_contains "$stderr" "/gone/src/hot.c was not found; give its folder with --search-dirs"
    mkdir -p root/gone decoy pipes
    cp -a src root/gone
    cp -a src/hot.c decoy
    assert_equal "$(ask '.files[0].found' -d decoy,root/gone -b /gone/)" root/gone/src/hot.c
    assert_equal "$(ask '.files[0].found' -d root)" root/gone/src/hot.c
    assert_equal "$(ask '.files[0].found' -R root)" root/gone/src/hot.c
    mkfifo pipes/hot.c
    assert_equal "$(states -d pipes)" "missing missing"
}

@test "a source with another checksum is not shown, whatever its time" {
    record clang
    cp -r src kept
    sed -i '1s/Spends/Wastes/' src/hot.c
    touch -r src/hot.h src/hot.c
    for view in -s -as; do
        run -0 --separate-stderr annotate $view -d src
        assert_lacks "$output" "the hot line"
        assert_contains "$output" '"src/hot.c" has changed since'
        assert_contains "$stderr" "src/hot.c has changed since"
    done
    assert_equal "$(states -d src)" "changed verified"
    assert_equal "$(ask '.files[0] | [.found, .state]' -d src,kept)" '["kept/hot.c","verified"]'
}

@test "without a checksum, a newer source is marked and a shorter one is not shown" {
    record
    assert_equal "$(states -d src)" "older older"
    touch -d tomorrow src/hot.c
    run -0 --separate-stderr annotate -d src
    assert_contains "$output" '"src/hot.c" is newer than the sampled code'
    assert_contains "$stderr" "src/hot.c is newer than the sampled code"
    sed -i '10,$d' src/hot.c
    assert_equal "$(states -d src)" "changed older"
}

@test "a rebuilt binary is not used, and an archived one is" {
    record
    oparchive --session-dir "$SESSION" -o archive
    gcc -g -O0 -o app src/hot.c
    run -1 annotate -s
    assert_contains "$output" "app has changed since it was sampled"
    run -0 --separate-stderr annotate -a
    assert_contains "$stderr" "no instruction: $PWD/app has changed since it was sampled"
    assert_equal "$(ask '[.functions[0].instructions[] | [.samples[0], .text]]' -a)" '[[60,null],[20,null],[10,null]]'
    assert_contains "$(opannotate -as -d src archive:archive)" "the hot line"
}

@test "a stripped binary has assembly, and lines once its debug file is there; that alone has no code" {
    record
    mkdir debug
    objcopy --only-keep-debug app debug/app.debug
    strip app
    run -1 annotate -s
    assert_contains "$output" "app has no debug information; build it with -g"
    assert_contains "$(annotate -a)" mul
    assert_contains "$(annotate -a -s -p debug -d src)" "the hot line"
    rm app
    assert_contains "$(annotate -s -p debug -d src)" "the hot line"
    assert_equal "$(ask '[.functions[].instructions[].text] | unique' -a -p debug)" '[null]'
}

@test "assembly has every sample once, named targets, its source, and either syntax" {
    [ "$(uname -m)" = x86_64 ] || skip "expects x86-64 instructions"
    record
    assert_equal "$(ask '[.functions[].instructions[].samples[0]] | add' -a)" 100
    run -0 --separate-stderr annotate -as -d src event:cycles
    assert_contains "$output" " <work>: /* work total:     90 90.0000 */"
    assert_contains "$output" "the hot line */ /* hot.c:$(marked 'the hot line') */"$'\n    60 60.0000 : '
    grep -Eq 'callq +0x[0-9a-f]+ <clock@plt>$' <<<"$output"
    grep -Eq 'jne +0x[0-9a-f]+ <work\+0x[0-9a-f]+>$' <<<"$output"
    grep -Eq '\(%rip\) +# 0x[0-9a-f]+ <sink>$' <<<"$output"
    assert_contains "$output" "/* hot.h:3, inlined scramble */"
    assert_contains "$output" $'\n     6  6.0000 :ffffffff81001010:\n'
    assert_contains "$output" "%rdi, %rdi"
    assert_contains "$(annotate -a --objdump-params '-M intel')" "rdi, rdi"
}

@test "instructions and targets agree with objdump on x86-64, i386 and AArch64" {
    for target in x86_64 i386 aarch64; do
        SESSION=$PWD/$target
        clang --target=$target-linux -O2 -g -fPIC -shared -nostdlib -fuse-ld=lld -o $target.so "$ANNOTATE/kinds.c"
        sample_all "$PWD/$target.so"
        assert_boundaries llvm-objdump $target.so 20
        assert_equal "$(ask '[.functions[].instructions[].target_name | strings | select(test("^walk") | not)] | unique' -a)" \
            '["leaf","outside@plt"]'
    done
}

@test "a call through the global offset table is named, however its slot is filled" {
    printf '%s\n' .text '.type f, @function' 'f: call *own@GOTPCREL(%rip)' 'call *other@GOTPCREL(%rip)' \
        'mov table+8(%rip), %eax' '.size f, . - f' '.type own, @function' 'own: ret' '.size own, 1' \
        .data '.type table, @object' 'table: .quad 1, 2' '.size table, 16' >calls.s
    clang --target=x86_64-linux -Wa,-mrelax-relocations=no -c calls.s
    for packing in none relr; do
        SESSION=$PWD/$packing
        ld.lld -shared --no-relax --pack-dyn-relocs=$packing -o $packing.so calls.o
        sample_all "$PWD/$packing.so"
        assert_equal "$(ask '[.functions[0].instructions[].target_name]' -a -i f)" '["own@got","other@got","table+0x8"]'
    done
}

@test "shares, order, threshold and notices go by weight where the period varies" {
    record
    SESSION=$PWD/weighted
    # The inlined line has a tenth of the samples, and they stand for most of the events.
    printf '%s\n' "event faults 0" "$(file_image "$PWD/app")" "thread 10 10 $PWD/app" | cat - src/script |
        sed '/^count 1/,$d; s/^sample 10 .*/weight 79\n&\nweight 1/; s/^sample 6 .*/weight 21\n&/;
            s/^sample 60/weight 1\n&/' | make_session "$SESSION"
    run -0 --separate-stderr annotate -d src
    grep -q '^    10 79.0000 :.*the inlined line' <<<"$output"
    grep -q '^    60  6.0000 :.*the hot line' <<<"$output"
    assert_contains "$stderr" "12.6% of the samples have no source line"
    assert_equal "$(ask '[.files[] | [.file, .samples[0], .weight[0]]]')" \
        '[["/gone/src/hot.h",10,790],["/gone/src/hot.c",84,84]]'
    assert_equal "$(ask '[.columns[0].weight, .functions[].symbol]' -a -t 10)" '[1000,"work","sys_read"]'
}

@test "a sample behind data is on its own instruction, and code without bounds has its sampled ones" {
    printf '%s\n' .text 'f: jmp 1f' '.byte 0x48, 0xb8' '1: kmovd %k1, %eax' 'vpcmpeqb 64(%rdi), %zmm16, %k1' 'ret' \
        '.fill 9, 1, 0x90' 'g: hlt' | clang --target=x86_64-linux -x assembler -shared -nostdlib -fuse-ld=lld -o app -
    make_session "$SESSION" <<EOF
event cycles 1000
$(file_image "$PWD/app")
symbol $(address_of app f) 16 f
thread 1 1 $PWD/app
sample 2 $(address_of app f 4)
sample 1 $(address_of app g)
EOF
    assert_equal "$(ask '[.functions[0].instructions[-3:][] | [.bytes, .samples[0]]]' -a)" \
        '[["c5fb93c1",2],["62f17d40744f01",0],["c3",0]]'
    assert_equal "$(ask '[.functions[1].instructions[].text]' -a)" '["hlt"]'
}

@test "instructions that capstone may not know keep their length, on x86-64 and i386" {
    local target
    for target in x86_64 i386; do
        # shellcheck disable=SC2016 # the dollars are the assembler's
        printf '%s\n' .text '.type f, @function' 'f: rdpkru' 'rdsspd %eax' 'kshiftrd $3, %k1, %k2' vzeroupper \
            'vpternlogd $1, 4096(%eax,%ebx,2), %zmm1, %zmm2' 'vaddps {rn-sae}, %zmm1, %zmm2, %zmm3' \
            'gf2p8affineqb $7, 8(%esp), %xmm1' 'movdiri %eax, (%ebx)' 'ud1 2(%eax), %eax' ret '.size f, . - f' |
            clang "--target=$target-linux" -x assembler -shared -nostdlib -fuse-ld=lld -o app -
        SESSION=$PWD/$target
        sample_all "$PWD/app"
        assert_boundaries llvm-objdump app 10
    done
}

@test "the kernel is annotated from its file, wherever it was loaded" {
    cp "$BATS_FILE_TMPDIR/gcc/hot" vmlinux
    local moved=$((0xffffffff81000000 - 0x10000000)) work size hot
    read -r _ work size _ <"$BATS_FILE_TMPDIR/gcc/script"
    read -r _ _ hot < <(grep '^sample 60' "$BATS_FILE_TMPDIR/gcc/script")
    make_session "$SESSION" <<EOF
event cycles 1000
image kernel vmlinux 0xffffffff81000000 0xffffffff82000000 $(build_id vmlinux)
symbol $(printf %#x $((work + moved))) $size work
thread 1 1 vmlinux
sample 5 $(printf %#x $((hot + moved)))
EOF
    assert_equal "$(ask '.functions[0].instructions[] | select(.samples[0] > 0) | [.address[:11], .line, .bytes != null]' -a -p .)" \
        "[\"0xffffffff8\",$(marked 'the hot line'),true]"
}

# generated FILE: three samples on the second line of a file, by way of generated code.
generated() {
    make_session "$SESSION" <<EOF
event cycles 1000
image anon anon 0x7000 0x8000
thread 1 1 /bin/vm
line 0 0 2 "$1"
range 0x7000 0x7100 compiled
sample 3 0x7010
EOF
}

@test "--output-dir mirrors the tree, replaces only its own files, and is never left" {
    record
    annotate -d src -o out/new
    run -0 --separate-stderr annotate -d src -o out/new
    assert_equal "$output" ""
    assert_equal "$(find out -type f | sort | xargs)" "out/new/gone/src/hot.c out/new/gone/src/hot.h"
    grep -q '60 60.0000 .*the hot line' out/new/gone/src/hot.c

    cp src/hot.c out/new/gone/src/hot.c
    run -1 annotate -d src -o out/new
    assert_contains "$output" "it exists, and is not an annotation"
    cmp src/hot.c out/new/gone/src/hot.c
    mkdir linked elsewhere
    ln -s ../elsewhere linked/gone
    run -1 annotate -d src -o linked
    assert_equal "$(ls elsewhere)" ""

    SESSION=$PWD/climbing
    generated ../../a/../up.js
    annotate -o deep/er/out
    assert_equal "$(find . -name up.js)" ./deep/er/out/__/__/up.js
}

@test "any line ends count alike, and a source's control characters stay text" {
    generated "file://$PWD/my%20app.mjs"
    for end in '\n' '\r\n' '\r'; do
        printf '\xef\xbb\xbfone%b\ttwo \e[2J\xff\0!%blast' "$end" "$end" >'my app.mjs'
        touch -d 2020-01-01 'my app.mjs'
        run -0 --separate-stderr annotate
        assert_equal "$stderr" ""
        assert_contains "$output" $':one\n     3 100.000 :\ttwo \\x1b[2J\\xff\\x00! /* compiled total:      3 100.000 */\n               :last'
        assert_equal "$(ask '.files[0].lines[0].source == "\ttwo \u001b[2J\ufffd\u0000!"')" true
    done
    run -0 annotate -a
    assert_contains "$output" "[jit] has code that was announced without its bytes"
}

# share_of MARK: the line's percentage of work().
share_of() {
    ask "100 * (.files[0].lines[] | select(.source | contains(\"$1\")) | .samples[0]) / .samples" -d src -i work
}

@test "a real program's hot line gets its share" {
    need_root
    cp -a "$BATS_FILE_TMPDIR/gcc" src
    profile src/hot 600
    assert_between "$(share_of 'the hot line')" 63 87
    assert_between "$(share_of 'the warm line')" 13 37
}

@test "generated code has the lines and the bytes that its runtime announced" {
    need_root
    [ "$(uname -m)" = x86_64 ] || skip "the toy compiler writes x86-64"
    build_with_agent toy_jit
    seq -f 'statement %g' 10 >toy.src
    profile "$TOY" agent 0 first run 0 200 unload 0 agent 0 second run 0 100
    run -0 --separate-stderr annotate -i first,second
    assert_between "$(awk '/:statement 9$/ { print $2 }' <<<"$output")" 90 100
    grep -q ':statement 7 /\* first total: .* /\* second total: ' <<<"$output"
    assert_equal "$stderr" ""
    assert_equal "$(ask '[.functions[0].instructions[:4][] | [.bytes, .line, .target_name]]' -a -i second)" \
        '[["90",7,null],["48ffcf",9,null],["75fb",9,"second+0x1"],["c3",9,null]]'
}

@test "a line that a runtime's memory gave has no address" {
    make_session "$BATS_TEST_TMPDIR/lines" <<EOF
event cycles 1000
image compiled [jit] 0x1000000000 0x2000000000
function 1 A.run A.java 2
thread 7 7 /bin/java
sample 3 0x1001000004
EOF
    assert_equal "$(checked opannotate --session-dir "$BATS_TEST_TMPDIR/lines" -a --format=json |
        jq -c '[.functions[].instructions[] | [.address, .line, .samples]]')" '[[null,4,[3]]]'
}
