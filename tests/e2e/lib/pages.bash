# Scripts for make_session that the tests of the page share.

# shop: 80 minutes of the host alpha, in which the recorder pauses from 4,000 to 4,200 s. Each second
#   the container web, a Python program, takes 0.5 cores and allocates 4 KiB, which it keeps;
#   the container db takes 0.3 cores, and two of its threads wait;
#   backup, in no container, takes 0.1 cores.
# For a minute from 3,040 s on, web takes 2 cores more, in compress(). The source is $PWD/shop.py.
shop() {
    printf '%s\n' 'def serve():' '    render()' '' 'def render():' '    rows = load()' \
        '    return "<b>" + rows' '' 'def compress():' '    return deflate()' >shop.py
    touch -d @1600000000 shop.py
    cat <<EOF
host alpha
label zone east
stacks
event cpu-clock 100000000 time nanoseconds
event off-cpu 0 waits nanoseconds
event alloc 0 allocated bytes
event heap 0 live bytes
image file /bin/python 0x1000 0x9000 aa11
symbol 0x2000 16 start
symbol 0x3000 16 eval
symbol 0x4000 16 malloc
symbol 0x5000 16 deflate
image file /srv/db 0x10000 0x19000 bb22
symbol 0x11000 16 main
symbol 0x12000 16 _ZN2db5Table4scanEi
symbol 0x13000 16 _ZN2db4Lock7acquireEv
image file /bin/backup 0x20000 0x29000 cc33
symbol 0x21000 16 copy,all*
image interpreted [python] 0x1000000000 0x2000000000
function 1 serve $PWD/shop.py 1
function 2 render $PWD/shop.py 4
function 3 compress $PWD/shop.py 8
container /docker/aa web
container /docker/bb db
EOF
    awk 'BEGIN {
        serve = "0x2000 0x3000/interpreter 0x1001000002"
        for (t = 0; t < 4800; t++) {
            if (t >= 4000 && t < 4200) continue
            print "at", t "\nthread 7 7 /bin/python app /docker/aa\ncount 0\nstate 0\nweight 0"
            print "sample 3", serve, "0x1002000006\nsample 2", serve, "0x1002000005 0x4000"
            if (t >= 3040 && t < 3100) print "sample 20", serve, "0x1003000009 0x5000"
            print "thread 9 9 /bin/backup backup /\nsample 1 0x21000"
            print "thread 8 8 /srv/db db /docker/bb\nsample 3 0x11000 0x12000"
            print "count 1\nstate 1\nweight 1000000000\nsample 2 0x11000 0x13000"
            print "thread 7 7 /bin/python app /docker/aa\ncount 2\nstate 4\nweight 4096"
            print "sample 1", serve, "0x1002000005 0x4000"
        }
    }'
}

# The last second of shop() on the host beta.
other_host() {
    printf '%s\n' "host beta" stacks "event cpu-clock 100000000 time nanoseconds" \
        "image file /bin/cache 0x1000 0x9000 dd44" "symbol 0x2000 16 evict" "at 4799" \
        "thread 7 7 /bin/cache" "sample 7 0x2000"
}
