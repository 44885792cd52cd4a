#!/usr/bin/env bats
# The names of containers and units: how they are recorded, and how they select.
# packages: jq

load lib/common
load lib/daemon
load lib/sessions

ID=db2a9c1b7e04d5a68b90c1d2e3f405162738495a6b7c8d9e0f1a2b3c4d5e6f70

teardown() {
    end_spawned
    [ -z "${GROUP:-}" ] || wait_until rmdir "$GROUP"/{"docker-$ID.scope",cron.service,}
}

@test "a container's name is recorded from its runtime's files, which a report does not need" {
    need_root
    local mount
    mount=$(findmnt -nt cgroup2 -o TARGET | head -1)
    [ -n "$mount" ] || skip "no cgroup2 file system is mounted"
    mkdir "$mount/oprofiled-containers-$$" || skip "cannot make a cgroup"
    GROUP=$mount/oprofiled-containers-$$
    mkdir "$GROUP"/{docker-$ID.scope,cron.service}
    mkdir -p "$BATS_TEST_TMPDIR/lib/docker/containers/$ID"
    echo '{"Name": "/web"}' >"$BATS_TEST_TMPDIR/lib/docker/containers/$ID/config.v2.json"
    # shellcheck disable=SC2016 # the inner shells expand these
    unshare --mount sh -c 'mount --bind "$0" /var/lib && exec "$@"' "$BATS_TEST_TMPDIR/lib" \
        operf -d "$SESSION" --cgroup "$GROUP" --events page-faults:1 sh -c '
            sh -c "echo 0 >$0/docker-$1.scope/cgroup.procs && exec uname"
            sh -c "echo 0 >$0/cron.service/cgroup.procs && exec date"' "$GROUP" $ID
    [ "$(samples_where '.app | endswith("uname")' container:web)" -gt 10 ]
    [ "$(samples_where '.app | endswith("date")' container:cron)" -gt 10 ]
    assert_no_samples container:web image:date
}

@test "container: takes a name, a part of a pod's, a unit, a glob or an id" {
    make_session "$SESSION" <<EOF
event cycles 1000
image file /bin/a 0x1000 0x9000 aa11
container /docker/$ID web
container /kubepods/podA/cc${ID#db} shop/api-7d9f/db
thread 1 1 /bin/a a /docker/$ID
sample 1 0x2000
thread 2 2 /bin/a a /kubepods/podA/cc${ID#db}
sample 2 0x2000
thread 3 3 /bin/a a /app.slice/my-web.service
sample 4 0x2000
thread 4 4 /bin/a a /docker/ee${ID#db}
sample 8 0x2000
thread 5 5 /bin/a a /default/by-hand
sample 16 0x2000
thread 6 6 /bin/a a /machine.slice/machine-box.scope/payload
sample 32 0x2000
thread 7 7 /bin/a a /machine.slice/systemd-nspawn@box.service/payload
sample 64 0x2000
EOF
    local name expected
    while read -r name expected; do
        assert_equal "$name $(samples_where true "container:$name")" "$name $expected"
    done <<EOF
web 1
db2a9c,ee2a9c1b7e04 9
db 2
shop/api-* 2
api-7d9f 2
my-web 4
*web* 5
by-hand 16
ee2 8
box 96
EOF
    assert_no_samples container:docker,app
}
