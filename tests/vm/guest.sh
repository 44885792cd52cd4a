# shellcheck shell=dash
# What the first process of every guest begins with. Each scenario is a function, and leaves /out/NAME:
# a session, its output, its status and the kernel's log. All of /out then goes to a serial port, and
# the host makes the reports.
/bin/busybox --install -s /bin
export PATH=/bin:/oprofiled/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
echo 1 >/proc/sys/kernel/print-fatal-signals
echo "user:x:1000:1000::/:/bin/sh" >/etc/passwd
echo "user:x:1000:" >/etc/group

start() {
    oprofiled --session-dir "$session" "$@"
}

stop() {
    opcontrol --session-dir "$session" --shutdown
}

set_cpu() {
    echo "$2" >"/sys/devices/system/cpu/cpu$1/online"
}

wait_for_cpu() {
    until grep -q "CPU $1 came online" "$session/samples/oprofiled.log"; do sleep 0.05; done
}

set_kernel() {
    echo "$2" >"/proc/sys/kernel/$1"
}

as_user() {
    chmod 777 .
    su user -c "$*"
}

# Prints the lines of the status that match, as soon as there are any.
wait_for_status() {
    for _ in $(seq 100); do
        opcontrol --session-dir "$session" --status | grep "$1" && return
        sleep 1
    done
    echo "the status never had $1" >&2
    return 1
}

# Under emulation it takes seconds to recognise a runtime, so a script is held back until then.
print_when_followed() {
    wait_for_status "^Followed: $1" >/dev/null
    cat "$2"
}

run_scenario() {
    session=/out/$1/session
    mkdir "/out/$1"
    cd "/out/$1" || return
    (
        set -ex
        $1
    ) >output 2>&1
    echo $? >status
    dmesg -c >kernel.log
    echo "$1: status $(cat status) at $(cut -d' ' -f1 /proc/uptime) s"
}

# send_results PORT: also switches the guest off.
send_results() {
    stty -F "$1" raw
    tar -C /out -cz . >"$1"
    stty -F "$1" raw # returns once all has been sent
    echo "GUEST FINISHED"
    poweroff -f
}
