#!/usr/bin/env bats
# "make install", into a folder that is not the configured one.
# packages: gcc jq man-db groff-base systemd default-jdk-headless:javac
# bats file_tags=serial

load lib/install

setup_file() {
    stage "$BATS_FILE_TMPDIR/stage"
}

setup() {
    PATH=$PREFIX/bin:$PATH
    cd "$BATS_TEST_TMPDIR" || return
}

page_of() {
    MANWIDTH=2000 LC_ALL=C man -M "$PREFIX/share/man" "$1"
}

@test "it installs every command, and what they load" {
    for file in bin/{oprofiled,operf,opcontrol,opreport,oparchive,ophelp,opimport,opprobe,opresolve} \
        bin/{opannotate,opserve,pypy-adapter} lib/oprofiled/{oprofiled-loader,libjvmti_oprofile.so,opprobe-audit.so} \
        lib/lib{opagent,opresolve}.so{,.1} include/{opagent,opresolve,opprobe}.h \
        lib/pkgconfig/{opagent,opresolve}.pc share/oprofiled/{luajit-adapter.lua,example_vm.c} \
        lib/systemd/system/{oprofiled,opserve}.service share/doc/oprofiled/install.md; do
        [ -s "$PREFIX/$file" ] || fail "$file is not installed"
    done
    assert_equal "$(checked find "$PREFIX" -xtype l)" ""
    diff --exclude=local.mk --exclude=__pycache__ "$OP_SOURCE/scripts/fleet" "$PREFIX/share/oprofiled/fleet"
    [ -x "$PREFIX/share/oprofiled/fleet/opfleet.py" ]
}

@test "programs build against the libraries with pkg-config, and are profiled" {
    export PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig PKG_CONFIG_SYSROOT_DIR=$BATS_FILE_TMPDIR/stage
    read -ra flags < <(pkg-config --cflags --libs opagent opresolve)
    export LD_LIBRARY_PATH=$PREFIX/lib
    cc -O2 -g -o vm "$PREFIX/share/oprofiled/example_vm.c" "${flags[@]}" -lm
    assert_contains "$(./vm)" example_vm.c
    [ "$(uname -m)" = x86_64 ] || return 0
    cc -O1 -D_GNU_SOURCE -o toy "$WORKLOADS/jit/toy_jit.c" "${flags[@]}"
    operf ./toy agent 0 announced run 0 300
    assert_equal "$(opreport -l --format=json | jq -r '.rows[0] | "\(.kind) \(.symbol)"')" "jit announced"
}

@test "the commands load the installed tracer, audit module and Java agent" {
    need_root
    assert_contains "$(operf --jit printenv JAVA_TOOL_OPTIONS)" "$PREFIX/lib/oprofiled/libjvmti_oprofile.so"
    if [ "$(uname -m)" = x86_64 ]; then
        assert_contains "$(optrace cat /proc/self/maps)" "$PREFIX/lib/oprofiled/liboptrace.so"
        assert_contains "$(operf --heap cat /proc/self/maps)" "$PREFIX/lib/oprofiled/libopheap.so"
    fi
    cc -O1 -I"$PREFIX/include" -shared -fPIC -o libprobed.so -x c - <<'END'
#include <opprobe.h>
__attribute__((constructor)) static void loaded(void) { OP_PROBE(staged, loaded); }
END
    cc -o opener -x c - <<'END'
#include <dlfcn.h>
int main(void) { return !dlopen("./libprobed.so", RTLD_NOW); }
END
    assert_equal "$(opprobe count --format=json staged:loaded -- ./opener | jq '.probes[0].hits')" 1
}

@test "every command has a man page, which apropos finds" {
    for command in "$PREFIX"/bin/*; do
        command=${command##*/}
        assert_contains "$(lexgrog "$(man -M "$PREFIX/share/man" -w "$command")")" "\"$command - "
    done
}

@test "each command's man page has its usage line and every flag of its help" {
    missing=()
    for command in "$OP_BUILD"/bin/op*; do
        command=${command##*/}
        page=$(page_of "$command")
        usage=$("$command" --help | sed -n 's/^Usage: //p')
        assert_contains "$usage" "$command"
        assert_contains "$page" "$usage"
        for flag in $(flags_of "$command" | grep -vxE -- '--(help|usage|version)'); do
            grep -qE -- "$flag([^-a-z]|\$)" <<<"$page" || missing+=("$command $flag")
        done
    done
    assert_equal "${missing[*]}" ""
}

@test "every page of the manual is a man page that formats cleanly, with no Markdown left" {
    mapfile -t pages < <(find "$PREFIX/share/man" -type f)
    assert_equal "${#pages[@]}" "$(find "$OP_SOURCE/doc" -name '*.md' | wc -l)"
    for page in "${pages[@]}"; do
        text=$(MANWIDTH=80 LC_ALL=C.UTF-8 MANROFFOPT='-ww -Wbreak' man -l "$page" 2>warnings)
        assert_equal "$page: $(cat warnings)" "$page: "
        assert_equal "$page: $(grep -E '\|---|\]\([-a-z]*(\.md|#)|```|&nbsp;|^ {7}: ' <<<"$text")" "$page: "
    done
}

@test "systemd accepts the units, and rates their sandboxes" {
    for unit in oprofiled.service opserve.service; do
        sed "s|^ExecStart=|&$BATS_FILE_TMPDIR/stage|" "$PREFIX/lib/systemd/system/$unit" >$unit
        run -0 env MANPATH="$PREFIX/share/man" systemd-analyze verify ./$unit
        assert_lacks "$output" "${unit%.*}"
        run -0 systemd-analyze security --offline=true --threshold=45 ./$unit
    done
}

@test "a new service thins, and an upgrade of one without flags does not make it begin to" {
    install_unit() { make -s -C "$OP_BUILD" install-unit DESTDIR="$PWD/unit"; }
    install_unit
    install_unit
    unit=$(find unit -name oprofiled.service)
    assert_contains "$(<"$unit")" "--thin-after 1d"
    sed -i '/^Environment=/d' "$unit"
    install_unit
    install_unit
    assert_lacks "$(<"$unit")" --thin-after
    assert_contains "$(<"$unit")" ExecStart=
}

@test "make uninstall leaves no file" {
    stage "$PWD/second"
    make -s -C "$OP_BUILD" uninstall DESTDIR="$PWD/second"
    assert_equal "$(find second ! -type d)" ""
}
