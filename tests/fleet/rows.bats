# The row reader of scripts/fleet, which needs no Spark.
#
# packages: python3 bzip2 xz-utils
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/sessions

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    SESSION=session
    two_programs | make_session "$SESSION"
    report --format=jsonl >rows
}

# Prints the samples in the intact rows on stdin, and then the damage.
read_rows() {
    PYTHONPATH=$OP_SOURCE/scripts/fleet python3 -B -c 'import sys, fleet_rows
rows = list(fleet_rows.read_rows(sys.stdin.buffer.read()))
print(sum(row.get("samples", 0) for row in rows))
for row in rows:
    if "reason" in row:
        print(row["line"], row["reason"])'
}

@test "rows are read however they were packed or saved" {
    for saved in cat gzip bzip2 xz 'sed s/$/\r/' 'sed G' 'sed 1s/^/\xef\xbb\xbf/' 'head -c -1' \
        'iconv -t utf-16' 'jq -cS .later=1' 'sed s/samples.:40/&.0/' 'sed s/.000Z/+00:00/'; do
        assert_equal "$saved $($saved <rows | read_rows)" "$saved 100"
    done
}

@test "each kind of damage is named, and costs only its line" {
    while IFS='|' read -r edit reason; do
        run -0 read_rows < <(LC_ALL=C sed "1$edit" rows)
        assert_equal "${#lines[@]} ${lines[0]}" "2 60"
        assert_contains "${lines[1]}" "1 $reason"
    done <<'EOF'
s/.\{9\}$//|not JSON at column
s/.*/7/|not a JSON object
s/main/\xff/|not UTF-8
s/"main"/"\\ud800"/|"stack" is ["\ud800"
s/"samples":40,//|no "samples"
s/"samples":40/"samples":"40"/|"samples" is "40", not a whole number
s/"samples":40/"samples":true/|"samples" is true
s/"samples":40/"samples":0/|"samples" is 0, not a number above 0
s/"samples":40/"samples":0.5/|"samples" is 0.5
s/"weight":40000/"weight":NaN/|"weight" is NaN
s/"weight":40000/"weight":9223372036854775808/|"weight" is 9223372036854775808
s/.000Z//|"time" is "2023-11-14T22:13:20", not an ISO 8601 time with a zone
s/"41"/41/|"labels" is
s/"main",//|"stack" and "stack_images" differ
s/"last_us":17/"last_us":16/|"first_us" is after
s/"last_us":17/"last_us":18/|it spans midnight UTC
EOF
}

@test "a packed file that was cut keeps its start, and says so" {
    run -0 read_rows < <(head -n 2 rows | gzip && tail -n +3 rows | gzip | head -c 30)
    assert_equal "${lines[0]}" 50
    assert_contains "${lines[1]}" "3 the file cannot be read from here on"
}
