#!/usr/bin/env bats
# The Debian package, in a minimal Debian with a systemd of its own. The tests build on each other.
# OP_DEB names a package to test in place of a new one.
# packages: jq lintian procps
# bats file_tags=serial

load lib/install

DEB=$ROOT/root/oprofiled.deb

setup_file() {
    need_root
    root create systemd procps >"$ROOT.log" 2>&1 3>&- &
    local creating=$! built=0
    [ -n "${OP_DEB:-}" ] || "$OP_SOURCE/packaging/build-deb" "$(tarball)" || built=$?
    wait $creating || fail "$(tail "$ROOT.log")"
    [ $built = 0 ]
    cp "${OP_DEB:-$(echo "$BATS_SUITE_TMPDIR"/oprofiled_*.deb)}" "$DEB"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# Starts systemd, and with it the service.
boot() {
    spawn "$OP_SOURCE/tests/install/root" boot "$ROOT" >/dev/null
    wait_until root enter systemctl is-active --quiet basic.target 2>/dev/null
    root enter systemctl start oprofiled || fail "$(root enter journalctl -u oprofiled)"
}

teardown() {
    [ -n "${SPAWNED:-}" ] || return 0
    [ -n "${BATS_TEST_COMPLETED:-}" ] || root enter journalctl --lines=40 >&2 || true
    kill "$SPAWNED"
    wait "$SPAWNED" || true
}

apt_install() {
    root run apt-get -qq install -y --no-install-recommends "$@" >/dev/null
}

service_has() {
    [ "$(root enter systemctl show --value --property "$1" oprofiled)" = "$2" ]
}

daemon_pid() {
    root enter opcontrol --status --format=json | jq .pid
}

# has_rows JQ_CONDITION [SPECIFICATION...]: the service has 100 samples that meet it.
has_rows() {
    checked root enter opreport -l --format=json "${@:2}" |
        jq -e "[.rows[] | select($1) | .samples] | add >= 100" >/dev/null
}

@test "lintian finds no error in it" {
    # The project has no licence to state.
    lintian --allow-root --fail-on error --suppress-tags no-copyright-file "$DEB"
}

@test "it declares every library that scripts/bootstrap installs for the product" {
    assert_equal "$(grep -oE '^ [a-z0-9-]+-dev' "$OP_SOURCE/packaging/debian/control" | sort | xargs)" \
        "$(grep '^# packages: ' "$OP_SOURCE/scripts/bootstrap" | grep -oE '[a-z0-9-]+-dev' |
            grep -v 'libc6\|cmocka' | sort | xargs)"
}

@test "it takes the place of OProfile's packages" {
    for old in oprofile:bin/opreport "libopagent1:lib/$(gcc -print-multiarch)/libopagent.so.1"; do
        install -D /dev/null "old/usr/${old#*:}"
        printf '%s\n' "Package: ${old%:*}" "Version: 1.3.0" "Architecture: all" "Description: a stand-in" \
            "Maintainer: $(dpkg-deb --field "$DEB" Maintainer)" | install -D /dev/stdin old/DEBIAN/control
        dpkg-deb --build old "$ROOT/root/old.deb"
        root run dpkg --install /root/old.deb
        rm -r old
    done
    root run apt-get -qq update
    apt_install /root/oprofiled.deb
    run -1 root run dpkg --status oprofile
    run -1 root run dpkg --status libopagent1
    assert_equal "$(checked root run dpkg --verify oprofiled)" ""
}

@test "every program and library loads with only the declared dependencies" {
    files=$(root run dpkg --listfiles oprofiled)
    assert_contains "$files" /usr/bin/opreport
    while read -r file; do
        [ -f "$ROOT$file" ] && [ "$(head -c 4 "$ROOT$file" | tr -d '\0')" = $'\177ELF' ] || continue
        run -0 root run ldd "$file"
        assert_lacks "$output" "not found"
        [[ $file != /usr/bin/* ]] || assert_contains "$(root run "$file" --version)" "(oprofiled)"
    done <<<"$files"
    assert_contains "$(root run ldconfig -p)" "libopagent.so "
}

@test "the demo runs from the package" {
    apt_install gcc libc6-dev
    copy_demo "$ROOT/demo" "$ROOT/usr"
    assert_demo root run env OP_BIN=/usr/bin /demo/scripts/demo
}

@test "a new installation records stacks at 99 Hz and thins after a day, by its file alone" {
    flags() { root enter ps -ww -o args= -p "$(daemon_pid)"; }
    boot
    defaults="/usr/bin/oprofiled --foreground --frequency 99 --callgraph --thin-after 1d --max-size 3G"
    assert_equal "$(flags)" "$defaults --read-group oprofiled"
    mv "$ROOT/etc/default/oprofiled"{,.kept}
    root enter systemctl restart oprofiled
    mv "$ROOT/etc/default/oprofiled"{.kept,}
    assert_equal "$(flags)" "/usr/bin/oprofiled --foreground"
    root enter systemctl stop oprofiled
    rm -r "$ROOT/var/lib/oprofile/samples"
}

@test "the service is enabled, is ready once started, and takes its flags from /etc/default" {
    echo 'OPROFILED_FLAGS="--callgraph --label started=by-systemd"' >>"$ROOT/etc/default/oprofiled"
    boot
    root enter systemctl is-enabled oprofiled
    service_has MainPID "$(daemon_pid)"
    root enter timeout 1 sha256sum /dev/zero || true
    wait_until has_rows true label:started=by-systemd
}

@test "its sandbox lets it name the kernel, and another user's code in a private /tmp" {
    # A system call that the filter refuses now kills the daemon, rather than passing unseen.
    printf '[Service]\nSystemCallErrorNumber=\n' |
        install -Dm 644 /dev/stdin "$ROOT/etc/systemd/system/oprofiled.service.d/strict.conf"
    root run gcc -O1 -o /demo/tiny-jit /usr/share/oprofiled/tiny-jit.c
    echo 'int main(void) { for (volatile int i = 0; i < 400000000; i++); }' |
        root run gcc -o /demo/native -x c -
    cat >"$ROOT/demo/as-nobody" <<'END'
umask 077
cp /demo/tiny-jit /demo/native /tmp
/tmp/native
exec 3< <(exec /tmp/tiny-jit private_loop:1)
read -r name start end <&3
printf '%x %x %s\n' $start $((end - start)) $name >/tmp/perf-$!.map
wait $!
END
    boot
    root enter unshare --mount sh -c 'mount -t tmpfs tmpfs /tmp &&
        exec setpriv --reuid=65534 --regid=65534 --clear-groups bash /demo/as-nobody'
    wait_until has_rows '.symbol == "private_loop"'
    wait_until has_rows '.symbol == "main" and .image == "/tmp/native"'
    root enter dd if=/dev/urandom of=/dev/null bs=1M count=300 status=none
    wait_until has_rows '.kind == "kernel" and (.symbol | test("chacha|random"))'

    root enter sh -c 'echo "add_mapping piped 0x1000 0x2000" >/var/lib/oprofile/oprofiled.ipc'
    root enter opcontrol --save kept
    root enter systemctl reload oprofiled
    loader_user=$(root enter ps -o uid= --ppid "$(daemon_pid)" | sort -u | xargs)
    [[ $loader_user =~ ^[1-9][0-9]*$ ]] || fail "the loaders run as '$loader_user'"
    root enter systemctl stop oprofiled
    service_has Result success
    service_has NRestarts 0
}

@test "its sandbox lets it load the BPF program, and follow another user's Python" {
    [ "$(uname -m)" = x86_64 ] || skip "most runtimes are followed only on x86-64"
    apt_install python3-minimal
    boot
    root enter setpriv --reuid=65534 --regid=65534 --clear-groups python3 -c '
import time
def followed():
    for _ in range(100000): pass
while time.process_time() < 1: followed()'
    wait_until has_rows '.symbol == "followed" and .image == "[python]"'
    service_has NRestarts 0
}

@test "the unit allows exactly the capabilities that the daemon keeps when started by hand" {
    boot
    root enter oprofiled --session-dir /tmp/by-hand
    assert_equal "$(root enter grep CapPrm "/proc/$(daemon_pid)/status")" \
        "$(root enter grep CapPrm "/proc/$(cat "$ROOT/tmp/by-hand/lock")/status")"
}

@test "the service comes back after a crash, and stays down after opcontrol --shutdown" {
    boot
    root enter systemctl kill --kill-who=main --signal=KILL oprofiled
    wait_until service_has NRestarts 1
    wait_until service_has SubState running
    service_has MainPID "$(daemon_pid)"
    root enter opcontrol --shutdown
    wait_until service_has SubState dead
    service_has Result success
}

# served PATH: asks the explorer's service, which has a network of its own with only loopback.
served() {
    root enter python3 -c '
import socket, sys
connection = socket.create_connection(("127.0.0.1", 4047))
connection.sendall("GET {} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n".format(*sys.argv[1:]).encode())
head, body = connection.makefile("rb").read().split(b"\r\n\r\n", 1)
sys.stdout.buffer.write(body)
sys.exit(head.split()[1] != b"200")' "$1" "$(<"$ROOT/var/lib/opserve/token")"
}

@test "opserve is off until it is enabled, and then serves the profile without privileges" {
    apt_install python3-minimal
    echo 'OPROFILED_FLAGS="--callgraph --read-group oprofiled"' >>"$ROOT/etc/default/oprofiled"
    printf '[Service]\nSystemCallErrorNumber=\n' |
        install -Dm 644 /dev/stdin "$ROOT/etc/systemd/system/opserve.service.d/strict.conf"
    boot
    run -1 root enter systemctl is-enabled opserve
    run -3 root enter systemctl is-active opserve
    root enter systemctl enable --now opserve
    root enter timeout 1 sha256sum /dev/zero || true
    wait_until served '/api/v1/report?format=pprof&spec=comm:sha256sum' >/dev/null
    assert_contains "$(served /metrics)" 'oprofiled_sampling{session_dir="/var/lib/oprofile"} 1'
    served '/debug/pprof/profile?seconds=1' | gzip --test
    assert_equal "$(root enter ps -o user= -C opserve | sort -u)" opserve
    assert_equal "$(stat -c %a "$ROOT/var/lib/opserve/token")" 600
    run -0 root enter journalctl -u opserve
    assert_contains "$output" http://127.0.0.1:4047/
    assert_lacks "$output" "$(<"$ROOT/var/lib/opserve/token")"
}

@test "an upgrade restarts the service, and a purge ends it and keeps the profiles" {
    boot
    before=$(daemon_pid)
    root enter dpkg --install /root/oprofiled.deb
    service_has SubState running
    [ "$(daemon_pid)" != "$before" ]
    root enter dpkg --purge oprofiled
    service_has SubState dead
    run -3 root enter systemctl is-active opserve
    [ ! -e "$ROOT/etc/default/oprofiled" ]
    [ ! -e "$ROOT/var/lib/opserve" ]
    [ -d "$ROOT/var/lib/oprofile/samples/kept" ]
}

@test "an upgrade leaves the configuration of the first release as it is" {
    echo 'OPROFILED_FLAGS=""' | install -Dm 644 /dev/stdin old/etc/default/oprofiled
    printf '%s\n' "Package: oprofiled" "Version: 0~old" "Architecture: all" "Description: a stand-in" \
        "Maintainer: $(dpkg-deb --field "$DEB" Maintainer)" | install -D /dev/stdin old/DEBIAN/control
    echo /etc/default/oprofiled >old/DEBIAN/conffiles
    dpkg-deb --build old "$ROOT/root/old.deb"
    root run dpkg --install /root/old.deb
    root run dpkg --install /root/oprofiled.deb
    assert_equal "$(<"$ROOT/etc/default/oprofiled")" 'OPROFILED_FLAGS=""'
}
