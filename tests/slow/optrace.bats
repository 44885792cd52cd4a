#!/usr/bin/env bats
# optrace on the output of other linkers and compilers, and on large real programs.
# packages: gcc g++ clang lld mold libunwind-dev libunwind-14 jq perl git gdb python3 nodejs:node
# packages: binutils-gold:ld.gold
# packages: default-jdk-headless:java rustc:rustc

load ../e2e/lib/common
load ../e2e/lib/optrace

setup_file() {
    need_optrace
    cd "$BATS_FILE_TMPDIR" || return
    build_libraries gcc .
    gcc -O2 -fno-builtin -fcf-protection -fPIE -c "$SOURCES"/{counts,other_object}.c
    gcc -O2 -fno-builtin -fno-plt -fPIE -c "$SOURCES/other_object.c" -o no_plt.o
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
}

# check_counts COMPILER ARGUMENT...
check_counts() {
    compile "$1" . counts "${@:2}" -lwork -ldl
    local mode
    for mode in --count ""; do
        run -0 traced $mode ./counts plain 100
        assert_equal "$output" "100 100"
        assert_calls lib_leaf=200 lib_parse=1 printf=1
    done
}

@test "lazy, immediate and IBT PLTs, alone and mixed with -fno-plt" {
    local flags
    for flags in -z,lazy -z,now,-z,relro -z,ibtplt -z,noseparate-code --hash-style=sysv; do
        check_counts gcc counts.o other_object.o "-Wl,$flags"
        check_counts gcc counts.o no_plt.o "-Wl,$flags"
    done
    check_counts gcc counts.o no_plt.o -no-pie
}

@test "gold" {
    need_command ld.gold
    check_counts gcc counts.o no_plt.o -fuse-ld=gold
}

@test "a program without DT_DEBUG, and one that is started through its loader" {
    need_command ld.lld
    check_counts gcc counts.o other_object.o -fuse-ld=lld -Wl,-z,rodynamic
    traced env /lib64/ld-linux-x86-64.so.2 ./counts plain 100
    assert_calls lib_leaf=200
}

@test "mold" {
    need_command mold
    check_counts gcc counts.o other_object.o -fuse-ld=mold -Wl,-z,lazy
    check_counts gcc counts.o no_plt.o -fuse-ld=mold -Wl,-z,now
}

@test "lld, also with retpolines" {
    need_command ld.lld
    check_counts gcc counts.o no_plt.o -fuse-ld=lld
    check_counts gcc counts.o other_object.o -fuse-ld=lld -Wl,-z,retpolineplt
}

@test "clang's -fno-plt, which calls through a register in a loop" {
    need_command clang
    check_counts clang -fno-plt "$SOURCES"/{counts,other_object}.c
    compile clang . behaviour -fno-plt "$SOURCES/behaviour.c" -lwork -lm -ldl
    assert_unchanged ./behaviour addresses
}

@test "a fixed-address program whose PLT entry is a function's address" {
    compile gcc . behaviour -fno-pie -no-pie "$SOURCES/behaviour.c" -lwork -lm -ldl
    assert_unchanged ./behaviour addresses
    assert_calls malloc=2 free=1
    assert_equal "$(field free library)" libc.so.6
}

@test "exceptions with a static libgcc, libunwind and LLVM's libunwind" {
    need_command g++
    g++ -O2 -c "$SOURCES/exceptions.cc"
    compile g++ . exceptions exceptions.o -static-libgcc -static-libstdc++ -lwork
    assert_unchanged ./exceptions
    local unwinder
    for unwinder in libunwind.so.8 libunwind.so.1; do        [ -e "$(g++ -print-file-name=$unwinder)" ] || skip "$unwinder is not installed"
        compile g++ . exceptions exceptions.o -lwork -Wl,--no-as-needed "-l:$unwinder"
        assert_unchanged ./exceptions
    done
}

@test "a debugger's backtrace passes through a timed call" {
    need_command gdb
    compile gcc . counts counts.o other_object.o -lwork -ldl
    run -0 traced --only lib_apply gdb -nx -batch -ex 'set breakpoint pending on' \
        -ex 'break usleep' -ex run -ex backtrace --args ./counts nap 1
    [[ $output =~ lib_apply.*op_trace_thunks.*main ]]
}

@test "a program built with AddressSanitizer" {
    compile gcc . sanitized -fsanitize=address "$SOURCES"/{counts,other_object}.c -lwork -ldl
    ./sanitized plain 1 || skip "AddressSanitizer does not run here"
    assert_unchanged ./sanitized threads 100 2
    assert_calls lib_leaf=200
}

@test "more functions and call sites than the tables hold" {
    seq 70000 | sed 's/.*/.globl f&; .type f&, @function; f&: ret/' >many_library.s
    {
        echo '.globl main; main: push %rax'
        seq 70000 | sed 's/.*/call f1; call f&/'
        echo 'pop %rax; xor %eax, %eax; ret'
    } >many.s
    compile gcc . libmany.so -shared -Wa,--noexecstack many_library.s
    compile gcc . many -Wa,--noexecstack many.s -lmany
    run -0 traced --only libmany ./many
    assert_contains "$output" "the table is full"
    assert_contains "$output" "too many call sites"
    assert_calls f1=70001
    assert_equal "$(jq '([.functions[].calls] | add) + .lost.unnamed_calls' "$RESULTS")" 140000
}

@test "a file system that fills up costs times, and neither counts nor the program" {
    need_root
    compile gcc . counts counts.o other_object.o -lwork -ldl
    mkdir small
    unshare --mount mount -t tmpfs none small || skip "cannot mount a tmpfs"
    run -0 unshare --mount sh -c "mount -t tmpfs -o size=7m none small &&
        optrace --table small/table --format=json -o '$RESULTS' ./counts threads 10 400"
    assert_contains "$output" "a full file system"
    assert_calls lib_leaf=4000
}

@test "rustc's calls through the GOT" {
    need_command rustc
    rustc -O -o rust -L . -l work -C link-arg="-Wl,-rpath,$PWD" - <<'END'
extern "C" { fn lib_leaf(value: i64) -> i64; }
fn main() { println!("{}", (0..1000).fold(0, |sum, _| unsafe { lib_leaf(sum) })); }
END
    assert_unchanged ./rust
    assert_calls lib_leaf=1000
}

@test "bash" {
    # shellcheck disable=SC2016 # for the inner shell
    assert_unchanged bash -c 'f() { return 3; }; trap "echo bye" EXIT
        for i in 1 2 3; do echo "$(echo $i | tr 1-3 a-c)"; done; (exit 4); echo $?; f'
    assert_nothing_lost
}

@test "python3" {
    need_command /usr/bin/python3
    assert_unchanged /usr/bin/python3 -c '
import ctypes, decimal, hashlib, json, sqlite3, subprocess, threading
thread = threading.Thread(target=lambda: print(hashlib.sha256(b"x").hexdigest()))
thread.start(); thread.join()
print(json.dumps(sqlite3.connect(":memory:").execute("select 6 * 7").fetchall()))
print(decimal.Decimal(2).sqrt(), ctypes.CDLL(None).abs(-3), subprocess.check_output(["echo"]))
raise SystemExit(5)'
    assert_equal "$(field sqlite3_open_v2 library)" libsqlite3.so.0
    assert_nothing_lost
}

@test "perl" {
    need_command perl
    # shellcheck disable=SC2016 # for perl
    assert_unchanged perl -MPOSIX -e 'eval { @a = sort { die "out\n" } 1, 2 }; print $@;
        print floor(2.5), `echo child`; exit 6'
    assert_nothing_lost
}

@test "gcc" {
    assert_unchanged gcc -O2 -S -o - "$SOURCES/library.c"
    assert_between "$(jq .programs "$RESULTS")" 2 9
    assert_nothing_lost
}

@test "git" {
    need_command git
    git init -q repository
    cp "$SOURCES"/*.c repository
    git -C repository add .
    git -C repository -c user.name=test -c user.email=test@example.org commit -qm test
    assert_unchanged git -C repository log -p --stat
    assert_unchanged git -C repository grep --threads=4 -n lib_leaf
    assert_nothing_lost
}

@test "gdb, whose errors are exceptions" {
    need_command gdb
    assert_unchanged gdb -nx -batch -ex 'print nothing' -ex 'disassemble lib_leaf' \
        -ex 'print 1 / 0' libwork.so
    assert_nothing_lost
}

@test "node" {
    need_command node
    assert_unchanged node -e '
        let kept = [];
        for (let i = 0; i < 200000; i++) kept[i % 5000] = {text: "x" + Math.sin(i)};
        try { require("fs").readFileSync("/nonexistent"); } catch (error) { console.log(error.code); }
        require("zlib").gzip(JSON.stringify(kept), (_, bytes) => console.log(bytes.length));
        process.exitCode = 7;'
    assert_nothing_lost
}

@test "java" {
    need_command java
    cat >Work.java <<'END'
public class Work {
    public static void main(String[] words) throws Exception {
        Thread thread = new Thread(() -> System.out.println(Math.pow(2, 0.5)));
        thread.start();
        thread.join();
        System.gc();
        try { main(null, 0); } catch (StackOverflowError error) { System.out.println("deep"); }
        System.exit(8);
    }
    static int main(Object unused, int depth) { return main(unused, depth + 1) + 1; }
}
END
    assert_unchanged java Work.java
    assert_nothing_lost
}
