#!/usr/bin/env bats
# The daemon under long and heavy load. Each test prints its figures; soak.py holds the bounds.
# packages: python3
# bats file_tags=serial

export BATS_TEST_TIMEOUT=1800
load ../e2e/lib/common

setup_file() {
    "${CC:-cc}" -O1 -pthread -o "$BATS_FILE_TMPDIR/load" "$BATS_TEST_DIRNAME/load.c" -ldl
    "${CC:-cc}" -O1 -shared -fPIC -o "$BATS_FILE_TMPDIR/library.so" "$WORKLOADS/images/spin.c"
}

soak() {
    need_root
    set -o pipefail
    PYTHONPATH=$WORKLOADS/faults python3 -Bu "$BATS_TEST_DIRNAME/soak.py" "$1" \
        "$BATS_FILE_TMPDIR" "$BATS_TEST_TMPDIR" | sed -u 's/^/# /' >&3
}

@test "memory and descriptors level off under short processes" {
    soak processes
}

@test "memory and descriptors level off under library churn" {
    soak libraries
}

@test "memory, descriptors and files level off as mappings are added and removed" {
    soak mappings
}

@test "four writers at once lose no mapping, in bounded memory" {
    soak writers
}

@test "cost grows no faster than the processes, threads and ranges" {
    soak growth
}
