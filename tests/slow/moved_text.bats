#!/usr/bin/env bats
# Code that is copied to other memory at its own address, as for huge pages, is still its file's.
# packages: lld:ld.lld
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/images

@test "a program's text keeps its names when it is moved to anonymous memory" {
    build padded -DSPIN=first_version -DPADDED
    profile -g "$BIN/padded" move-own 0.15
    assert_unwound
}

@test "so does a library's text, but not other code that takes its address" {
    build_library libpadded.so -DSPIN=first_version -DPADDED
    profile -g "$BIN/two" "+$BIN/libpadded.so" move-part again 0.3
    assert_unwound
    profile "$BIN/two" "+$BIN/libpadded.so" reuse
    assert_equal "$(samples_of first_version)" 0
    assert_between "$(samples_where '.image | startswith("anon")')" 100 400
}

@test "text that was moved before the daemon started is named, whichever linker laid it out" {
    need_command ld.lld
    local workers=() flags count=0
    for flags in -fuse-ld=bfd -fuse-ld=lld -Wl,-z,noseparate-code; do
        count=$((count + 1))
        build_library "libmoved$count.so" "-DSPIN=loop$count" -DPADDED "$flags"
        start_waiting "$BIN/two" "+$BIN/libmoved$count.so" move wait again
        mv go "go$count"
        workers+=("$WORKER")
    done
    start_daemon
    for count in 1 2 3; do
        echo >"go$count"
    done
    wait "${workers[@]}"
    for count in 1 2 3; do
        assert_share "loop$count" 70 100 "tgid:${workers[count - 1]}"
    done
}

@test "a library in a memfd is named even if its code begins with its headers" {
    build_library libjoined.so -DSPIN=first_version -Wl,-z,noseparate-code
    profile -g "$BIN/two" "memfd:$BIN/libjoined.so"
    assert_unwound
}
