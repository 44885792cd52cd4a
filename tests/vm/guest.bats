#!/usr/bin/env bats
# Two stock Debian kernels each boot once and run the scenarios of ./init. The reports are made
# here, where neither the guest's modules nor its kallsyms exist. Shares mean little under emulation,
# so each workload has a file name of its own, and must get enough right names and no wrong one.
# shellcheck disable=SC2317 # in_each_guest calls the checks
# shellcheck disable=SC2153 # it also sets SESSION and KERNEL

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/waits
load guests

OLD=linux-image-cloud-amd64
NEW=linux-image-6.12-cloud-amd64

boot() {
    local kernel
    kernel=$("$BATS_TEST_DIRNAME/fetch-kernel" "$1") && "$BATS_TEST_DIRNAME/boot" "$OP_BUILD" "$kernel" "$2"
}

setup_file() {
    boot_guests
}

setup() {
    [ "$(uname -m)" = x86_64 ] || skip "the guests are x86-64"
    need_command qemu-system-x86_64
}

@test "the distribution's own kernel runs every scenario" {
    assert_booted $OLD
}

@test "Linux 6.12 runs every scenario" {
    assert_booted $NEW
}

@test "echo add_mapping names generated code, earlier samples too" {
    check() {
        has_samples jit 50 image:emit
        has_samples jit 50 image:later
        assert_equal "$(samples_where '.symbol | contains("range:0x70000000")')" 0
    }
    in_each_guest pipe check
}

@test "the program that tells of new programs is loaded, and they keep their names when deleted" {
    check() {
        assert_equal "$(cat links)" 1
        has_samples spin 50 'image:new*'
    }
    in_each_guest new_programs check
}

@test "a hot module is the image, with its functions, after it is gone" {
    check() {
        has_samples wp512_process_buffer 50
        assert_equal "$(report_json image:digest | jq -r '.rows[0] | "\(.image) \(.kind)"')" "wp512 module"
    }
    in_each_guest stock_module check
}

@test "two modules in turn at one address each get their own samples" {
    check() {
        local first second
        read -r first second <addresses
        assert_equal "$first" "$second"
        assert_between "$(samples_where '.symbol | startswith("md4_")' image:first)" 50 10000
        assert_between "$(samples_where '.symbol | startswith("rmd160_")' image:second)" 50 10000
        assert_equal "$(samples_where '.image == "rmd160"' image:first)" 0
        assert_equal "$(samples_where '.image == "md4"' image:second)" 0
    }
    in_each_guest modules_in_turn check
}

@test "a module's generated code is unknown until add_mapping names it, across a module reload" {
    check() {
        local start unknown
        read -r start _ <range
        unknown=$(SESSION=before samples_where ".symbol | startswith(\"anon (kernel range:$start-\")")
        assert_between "$unknown" 50 100000 "the unknown samples"
        assert_between "$(samples_of kernel_jit)" $((unknown + 50)) 200000 "the named samples"
        assert_equal "$(samples_where ".symbol | startswith(\"anon (kernel range:$start-\")")" 0
    }
    in_each_guest generated_code check
}

@test "a BPF program has its name" {
    check() {
        assert_between "$(samples_where '.symbol | test("^bpf_prog_.*_guest$")')" 50 10000
    }
    in_each_guest bpf check
}

@test "CPUs with sparse numbers are sampled, and so are those that come back or come late" {
    check() {
        has_samples spin 50 image:before cpu:2
        has_samples spin 50 image:again cpu:2
        has_samples spin 50 image:added cpu:1
    }
    in_each_guest hotplug check
}

@test "idle time is sampled only with --include-idle" {
    check() {
        local halted='.symbol | test("safe_halt|default_idle|e400_idle")'
        assert_between "$(samples_where "$halted")" 30 100000
        SESSION=default assert_no_samples tgid:0
    }
    in_each_guest idle check
}

@test "under kptr_restrict the kernel is one bucket, with a hint" {
    check() {
        assert_contains "$(cat output "$SESSION/samples/oprofiled.log")" kernel.kptr_restrict
        has_samples /no-vmlinux 50 image:busy
        assert_equal "$(samples_where '.image == "vmlinux"')" 0
    }
    in_each_guest hidden_addresses check
}

@test "a user gets what the settings allow, and is told which one to change" {
    check() {
        assert_contains "$(cat forbidden)" "kernel.perf_event_paranoid=2"
        assert_contains "$(cat no_memory)" kernel.perf_event_mlock_kb
        assert_contains "$(cat output)" "user code only"
        has_samples spin 50
    }
    in_each_guest unprivileged check
}

@test "a rate past the kernel's limit is lowered, and throttling is reported" {
    check() {
        assert_contains "$(cat output "$SESSION/samples/oprofiled.log")" "at 4000 Hz"
        run -0 --separate-stderr opreport --session-dir "$SESSION"
        # shellcheck disable=SC2154 # run sets it
        assert_contains "$stderr" "perf_event_max_sample_rate"
    }
    in_each_guest throttling check
}

@test "the BPF program loads, and finds Python's frames, also on a CPU that came back online" {
    check() {
        for session in "$PWD/session" "$PWD/own"; do
            opreport --session-dir "$session" --format=folded >"$BATS_TEST_TMPDIR/folded"
            assert_between "$(awk '/;<module>;middle;.+;leaf/ { sum += $NF } END { print sum + 0 }' \
                "$BATS_TEST_TMPDIR/folded")" 10 1000 "the samples in leaf"
            run -1 grep ';\[unknown\];' "$BATS_TEST_TMPDIR/folded"
        done
    }
    in_each_guest python check
}

@test "the hits of a tracepoint and of a function have Python's frames" {
    check() {
        for event in syscalls:sys_enter_getsid 'uprobe:*'; do
            assert_equal "$(checked folded "event:$event" | awk '/;<module>;ask;/ { sum += $NF } END { print sum }')" 50 ||
                fail "$(folded "event:$event"; daemon_log)"
        done
    }
    in_each_guest hits check
}

@test "the BPF program finds the frames of PHP and Ruby" {
    check() {
        opreport --session-dir "$PWD/session" --format=folded >"$BATS_TEST_TMPDIR/folded"
        for runtime in php ruby; do
            # From 3.3 on, a Ruby method has its class: Object#burn.
            assert_between "$(grep -E "^$runtime;.*[;#]through_c;.+[;#]weigh;(Object#)?burn" "$BATS_TEST_TMPDIR/folded" |
                awk '{ sum += $NF } END { print sum + 0 }')" 10 1000 "the samples of $runtime in burn"
        done
    }
    in_each_guest php_and_ruby check
}

@test "the BPF program copies the rest of a deep stack" {
    check() {
        opreport --session-dir "$SESSION" --format=folded >"$BATS_TEST_TMPDIR/folded"
        grep ';main;deep_and_wide;.*;leaf' "$BATS_TEST_TMPDIR/folded"
        run -1 grep 'truncated.*;leaf' "$BATS_TEST_TMPDIR/folded"
    }
    in_each_guest deep_stacks check
}

@test "waits are timed, also on a CPU that came back online, and blocked threads have whole stacks" {
    check() {
        folded state:sleep >"$BATS_TEST_TMPDIR/folded"
        grep -E ';backward;(descend;){11}take_both;.*futex' "$BATS_TEST_TMPDIR/folded"
        grep -E ';<module>;take_twice;.*futex' "$BATS_TEST_TMPDIR/folded"
        has_stack ';<module>;rest;.*nanosleep' cpu:1
        assert_between "$(seconds comm:long state:sleep stack:long_wait)" 0.9 "$(longest_life long lives)"
        assert_between "$(seconds comm:compete1,compete2 state:runnable)" 1 20
    }
    in_each_guest waits check
}

@test "a user gets waits from switch records where the settings allow, and is told so elsewhere" {
    check() {
        assert_contains "$(cat forbidden)" "paranoid=2 forbids: run as root, or set it to 1"
        assert_contains "$(cat output)" "a sample at every context switch"
        assert_between "$(seconds 'stack:*nanosleep*')" 0.9 3
    }
    in_each_guest waits_without_bpf check
}

@test "opprobe counts in BPF, with one link for a file where the kernel has such links" {
    check() {
        assert_equal "$(xargs <counts)" "cgroup 600 family 600 inner_namespace 600 late_cpu 600"
        grep -E '^ *600 +hits:tick' in_namespace
        grep raw_tracepoint in_namespace
        assert_equal "$(grep -c "attached 1 evaluations 1" all_types)" 2
        assert_equal "$(grep -cE '^ *1 +types:' all_types)" 24
        assert_equal "$(<afterwards)" "attached 0 evaluations 0"
        if [[ $(<release) != 6.1.* ]]; then
            assert_equal "$(grep -c 'link_type:.uprobe_multi' all_types)" 2
        else
            assert_equal "$(grep -c 'link_type:.perf' all_types)" 24
        fi
        # Only the run without a cgroup follows forks.
        assert_equal "$(grep -c 'link_type:.raw_tracepoint' all_types)" 1
    }
    in_each_guest static_probes check
}
