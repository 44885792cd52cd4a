/* A report must not depend on indexes, summaries or threads. $SEEDS tries more sessions. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/report/request.h"
#include "libsession/format/frame.h"
#include "libsession/read/summarize.h"
#include "libsession/thin/thin.h"
#include "libsession/write/retention.h"
#include "libutil/clock.h"
#include "tests/unit/random_session.h"

enum {
    USUAL_SEEDS = 4,
    QUESTIONS = 8, /* after each change to the folder */
    QUESTION_SIZE = 256
};

static const struct op_read_method plain = {OP_DERIVED_IGNORE, 1, false};
static const struct op_read_method updating = {OP_DERIVED_UPDATE, 1, true};
static const struct op_read_method reading = {OP_DERIVED_READ, 1, true};

struct folder {
    char path[64];
    int fd;
};

static int make_folder(void **state)
{
    static struct folder folder;
    folder = (struct folder){.path = "/tmp/oprofiled-test-XXXXXX"};
    folder.fd = mkdtemp(folder.path) ? open(folder.path, O_RDONLY | O_DIRECTORY) : -1;
    *state = &folder;
    return folder.fd < 0 || fchdir(folder.fd);
}

static size_t remove_files(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    for (size_t i = 0; i < count; i++)
        assert_int_equal(unlink(found.gl_pathv[i]), 0);
    globfree(&found);
    return count;
}

static int remove_folder(void **state)
{
    struct folder *folder = *state;
    remove_files("*");
    close(folder->fd);
    return chdir("/") || rmdir(folder->path);
}

static void keep_warning(void *context, const char *text)
{
    op_notices_add(context, "%s", text);
}

static int compare_notices(const void *left, const void *right)
{
    return strcmp(((const struct op_notice_line *)left)->text,
                  ((const struct op_notice_line *)right)->text);
}

/* The question is flags, as "--NAME[=VALUE]", and specifications, with spaces between them. */
static void parse_question(struct op_request *request, char *question)
{
    const char *words[32];
    size_t count = 0;
    struct op_error error = {0};
    for (char *rest, *word = strtok_r(question, " ", &rest); word;
         word = strtok_r(NULL, " ", &rest)) {
        char *value = word + 2;
        if (strncmp(word, "--", 2) != 0)
            words[count++] = word;
        else if (strsep(&value, "=") && op_request_set_parameter(request, word + 2, value, &error))
            fail_msg("%s", error.text);
    }
    if (op_request_finish(request, words, count, &error))
        fail_msg("%s", error.text);
}

/* Returns all that opreport would print, with its notices sorted. Free it. */
static char *answer(const struct folder *folder, const char *question, struct op_read_method method)
{
    char *text, words[2 * QUESTION_SIZE];
    size_t size;
    FILE *output = open_memstream(&text, &size);
    struct op_request request = {0};
    struct op_report *report = &request.report;
    snprintf(words, sizeof words, "session:%s %s", folder->path, question);
    parse_question(&request, words);
    report->argv = (const char *[]){"opreport", NULL};
    report->spec.now = report->old_spec.now = UINT64_C(1800000000000000000);
    report->query_options.method = method;
    report->query_options.no_flush = true;
    struct op_notices notices = {0};
    report->query_options.context = &notices;
    report->query_options.warning = keep_warning;

    struct op_error error;
    if (op_report_select(report, &error) || op_export(report, output, &error))
        fprintf(output, "error: %s\n", error.text);
    else
        op_report_notices(report, &notices);
    OP_ARRAY_SORT(&notices.lines, compare_notices);
    for (size_t i = 0; i < notices.lines.count; i++)
        fprintf(output, "notice: %s\n", notices.lines.items[i].text);
    op_notices_free(&notices);
    op_report_free(report);
    assert_int_equal(fclose(output), 0);
    return text;
}

static void expect_answer(const struct folder *folder, const char *question,
                          struct op_read_method method, const char *expected)
{
    char *found = answer(folder, question, method);
    size_t line = 0;
    for (size_t i = 0; found[i] && found[i] == expected[i]; i++)
        line = found[i] == '\n' ? i + 1 : line;
    if (strcmp(found, expected) != 0)
        fail_msg("'%s' with derived files %d and %u threads gives\n%.400s\nin place of\n%.400s",
                 question, method.derived, method.threads, found + line, expected + line);
    free(found);
}

/* A bound lies on the edge of a segment, on a minute, or anywhere. */
static uint64_t draw_bound(uint64_t *seed, const struct random_segment *segment)
{
    uint64_t kind = random_below(seed, 4);
    uint64_t time = segment->start + random_below(seed, segment->end - segment->start);
    return kind == 0 ? segment->start : kind == 1 ? time - time % 60 : time;
}

static void draw_question(uint64_t *seed, const struct random_session *session, size_t segments,
                          char question[QUESTION_SIZE])
{
    static const char *const views[] = {
        "",
        "--symbols",
        "--symbols --format=json",
        "--symbols --inline",
        "--symbols --show-address",
        "--symbols --split=cpu event:cpu-clock",
        "--symbols --by=container --absolute",
        "--symbols --frames=native",
        "--symbols --exclude-symbols=f1,parse",
        "--details",
        "--inclusive",
        "--inclusive --frames=source",
        "--callgraph --format=json",
        "--format=folded",
        "--format=folded --inline",
        "--format=folded --by=label:zone",
        "--by=container,state --format=json",
        "--by=comm,tgid",
        "--by=tid,cpu --format=csv",
        "--by=image",
        "--timeline",
        "--timeline --by=container --slice=10m --format=json",
        "--timeline --by=tgid --slice=90s --format=json",
        "--timeline --by=symbol --slice=2h --format=json",
    };
    static const char *const filters[] = {
        "container:web", "cgroup:/db",     "tgid:101",    "tid:110",
        "comm:worker",   "cpu:1",          "state:sleep", "image:db",
        "stack:parse",   "label:zone=odd", "event:wall",  "event:cpu-clock,off-cpu"};
    char *end = stpcpy(question, views[random_below(seed, OP_COUNT_OF(views))]);
    if (!random_below(seed, 2))
        end += snprintf(end, 32, " %s", filters[random_below(seed, OP_COUNT_OF(filters))]);
    size_t first = random_below(seed, segments),
           last = first + random_below(seed, segments - first);
    uint64_t since = draw_bound(seed, &session->segments[first]);
    uint64_t until = OP_MAX(draw_bound(seed, &session->segments[last]), since + 1);
    if (!random_below(seed, 3))
        end += snprintf(end, 32, " since:@%ju", (uintmax_t)since);
    if (!random_below(seed, 3))
        snprintf(end, 32, " until:@%ju", (uintmax_t)until);
}

static void damage_file(uint64_t *seed, const char *name)
{
    struct stat facts;
    int fd = open(name, O_RDWR);
    assert_int_equal(fstat(fd, &facts), 0);
    off_t place = (off_t)random_below(seed, (uint64_t)facts.st_size + 1);
    uint8_t byte = (uint8_t)random_below(seed, 256);
    if (random_below(seed, 4))
        assert_int_equal(pwrite(fd, &byte, 1, place), 1);
    else
        assert_int_equal(ftruncate(fd, place), 0);
    close(fd);
}

/* Deletes or damages one derived file, or puts another in its place. */
static void spoil_derived_file(uint64_t *seed)
{
    glob_t found = {0};
    if (!glob("*.op[!s]*", 0, NULL, &found)) {
        glob("*.opstacks", GLOB_APPEND, NULL, &found);
        const char *name = found.gl_pathv[random_below(seed, found.gl_pathc)];
        const char *other = found.gl_pathv[random_below(seed, found.gl_pathc)];
        uint64_t kind = random_below(seed, 4);
        if (kind < 2)
            assert_int_equal(kind ? unlink(name) : rename(other, name), 0);
        else
            damage_file(seed, name);
    }
    globfree(&found);
}

static void ask_around(const struct folder *folder, uint64_t *seed,
                       const struct random_session *session, size_t segments)
{
    for (int i = 0; i < QUESTIONS; i++) {
        char question[QUESTION_SIZE];
        draw_question(seed, session, segments, question);
        char *expected = answer(folder, question, plain);
        struct op_read_method method = {random_below(seed, 3), 1 + random_below(seed, 3), true};
        expect_answer(folder, question, method, expected);
        if (!random_below(seed, 3))
            spoil_derived_file(seed);
        expect_answer(folder, question, updating, expected);
        expect_answer(folder, question, reading, expected);
        free(expected);
    }
}

static void thin_up_to(const struct folder *folder, uint64_t second)
{
    static const atomic_bool stop;
    struct op_thinner thinner = {.after = 1, .stop = &stop};
    while (op_thin_next(&thinner, folder->fd, second * OP_SECOND, NULL) > 0)
        continue;
    op_thinner_free(&thinner);
    assert_true(op_segments_tidy(folder->fd, NULL) >= 0);
}

static uint64_t seed_count(void)
{
    const char *seeds = getenv("SEEDS");
    return seeds ? strtoull(seeds, NULL, 10) : USUAL_SEEDS;
}

static void every_way_gives_the_plain_answer_while_a_session_grows(void **state)
{
    const struct folder *folder = *state;
    for (uint64_t number = 1; number <= seed_count(); number++) {
        struct random_session session;
        random_session_plan(&session, number);
        uint64_t seed = number << 48;
        for (size_t i = 0, oldest = 1; i < RANDOM_SEGMENTS; i++) {
            struct op_segment *segment = random_session_write(&session, i, folder->fd, false);
            if (!random_below(&seed, 3))
                ask_around(folder, &seed, &session, i + 1);
            assert_int_equal(op_segment_close(segment, NULL), 0);
            if (oldest < i && !random_below(&seed, 8))
                unlink(op_segment_name(oldest++).text);
            if (!random_below(&seed, 16))
                damage_file(&seed, op_segment_name(i + 1).text);
            if (!random_below(&seed, 5))
                thin_up_to(folder, session.segments[random_below(&seed, i + 1)].end);
            ask_around(folder, &seed, &session, i + 1);
        }
        remove_files("*");
    }
}

static void write_session(const struct folder *folder, const struct random_session *session,
                          bool stands_alone)
{
    for (size_t i = 0; i < RANDOM_SEGMENTS; i++) {
        struct op_segment *segment = random_session_write(session, i, folder->fd, stands_alone);
        assert_int_equal(op_segment_close(segment, NULL), 0);
        free(answer(folder, "--format=folded", updating));
    }
}

/* The plain way skips later segments too, so this compares with a session that has none to skip. */
static void late_names_land_as_if_each_segment_held_them(void **state)
{
    const struct folder *folder = *state;
    for (uint64_t number = 1; number <= 2 * seed_count(); number++) {
        struct random_session session;
        random_session_plan(&session, number);
        write_session(folder, &session, true);
        char *expected = answer(folder, "--format=folded", plain);
        remove_files("*");
        write_session(folder, &session, false);
        expect_answer(folder, "--format=folded", plain, expected);
        expect_answer(folder, "--format=folded", reading, expected);
        free(expected);
        remove_files("*");
    }
}

/* Fills a segment with zeroes in a way that stat() does not show. */
static void wipe_segment(uint64_t number)
{
    struct stat facts;
    int fd = open(op_segment_name(number).text, O_WRONLY);
    assert_int_equal(fstat(fd, &facts), 0);
    assert_int_equal(ftruncate(fd, 0), 0);
    assert_int_equal(ftruncate(fd, facts.st_size), 0);
    assert_int_equal(futimens(fd, (struct timespec[]){facts.st_atim, facts.st_mtim}), 0);
    close(fd);
}

static void summaries_answer_without_the_segments(void **state)
{
    static const char *const questions[] = {"--symbols container:web", "--inclusive --inline",
                                            "--timeline --by=container --slice=1h event:wall",
                                            "--symbols --absolute { cgroup:/db } { cgroup:/web }"};
    const struct folder *folder = *state;
    struct random_session session;
    random_session_plan(&session, 1);
    write_session(folder, &session, false);
    char *expected[OP_COUNT_OF(questions)];
    for (size_t i = 0; i < OP_COUNT_OF(questions); i++) {
        expected[i] = answer(folder, questions[i], updating);
        assert_null(strstr(expected[i], "error: "));
    }
    for (uint64_t number = 1; number <= RANDOM_SEGMENTS; number++)
        wipe_segment(number);
    for (size_t i = 0; i < OP_COUNT_OF(questions); i++) {
        expect_answer(folder, questions[i], reading, expected[i]);
        free(expected[i]);
    }
}

static void a_summary_outlasts_the_first_of_its_segments(void **state)
{
    const struct folder *folder = *state;
    struct random_session session;
    random_session_plan(&session, 1);
    write_session(folder, &session, false);
    free(answer(folder, "--symbols", updating));
    assert_int_equal(unlink(op_segment_name(1).text), 0);
    assert_int_equal(op_segments_tidy(folder->fd, NULL), 0);
    char *expected = answer(folder, "--symbols", plain);
    for (uint64_t number = 2; number <= RANDOM_SEGMENTS; number++)
        wipe_segment(number);
    expect_answer(folder, "--symbols", reading, expected);
    free(expected);
}

static void only_a_reader_that_may_and_should_writes_derived_files(void **state)
{
    const struct folder *folder = *state;
    struct random_session session;
    random_session_plan(&session, 1);
    assert_int_equal(op_segment_close(random_session_write(&session, 0, folder->fd, false), NULL),
                     0);
    char *expected = answer(folder, "--symbols", plain);
    expect_answer(folder, "--symbols", reading, expected);
    expect_answer(folder, "--symbols", (struct op_read_method){.derived = OP_DERIVED_UPDATE},
                  expected);
    assert_int_equal(op_summarize_folder(folder->fd, folder->path, NULL, NULL), 0);
    assert_int_equal(fchmod(folder->fd, 0500), 0);
    expect_answer(folder, "--symbols", updating, expected);
    assert_int_equal(fchmod(folder->fd, 0700), 0);
    assert_int_equal(remove_files("*.op[!s]*"), 0);
    expect_answer(folder, "--symbols", updating, expected);
    assert_int_equal(remove_files("*.op[!s]*"), 2);
    free(expected);
}

int main(void)
{
#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)
    const struct CMUnitTest tests[] = {
        IN_FOLDER(every_way_gives_the_plain_answer_while_a_session_grows),
        IN_FOLDER(late_names_land_as_if_each_segment_held_them),
        IN_FOLDER(summaries_answer_without_the_segments),
        IN_FOLDER(a_summary_outlasts_the_first_of_its_segments),
        IN_FOLDER(only_a_reader_that_may_and_should_writes_derived_files),
    };
    /* This zone's hours do not begin with those of UTC. */
    return setenv("TZ", "IST-5:30", 1) || cmocka_run_group_tests(tests, NULL, NULL);
}
