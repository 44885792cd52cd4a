#include "tests/unit/unit.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "libexport/export.h"
#include "libquery/graph.h"
#include "libquery/times.h"
#include "libquery/tree.h"
#include "libsession/write/encoder.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"

/* 2024-03-31T10:00:00Z, the day on which central Europe's clocks went forward at 01:00Z. */
#define NOW UINT64_C(1711879200)
#define HOUR 3600

static uint64_t seconds_of(const char *text, uint64_t after)
{
    uint64_t time;
    assert_int_equal(op_time_parse(text, NOW * OP_SECOND, after * OP_SECOND, &time, NULL), 0);
    return time / OP_SECOND;
}

static int set_zone(void **state)
{
    (void)state;
    return setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
}

static void every_spelling_of_a_time(void **state)
{
    (void)state;
    const char *const same[] = {"NOW",
                                "-0s",
                                "12:00",
                                "12:00:00.5",
                                "10:00Z",
                                "@1711879200.25",
                                "2024-03-31T12:00",
                                "2024-03-31 12:00:00",
                                "2024-03-31t10:00z",
                                "20240331T100000Z",
                                "2024-03-31T04:30:00-05:30",
                                "2024-03-31 11:00 +0100"};
    for (size_t i = 0; i < OP_COUNT_OF(same); i++)
        assert_int_equal(seconds_of(same[i], strchr(same[i], '.') ? NOW - 1 : 0), NOW);
    assert_int_equal(seconds_of("-1h30m", 0), NOW - 5400);
    assert_int_equal(seconds_of("2024-03-31", 0), NOW - 11 * HOUR);
    char text[OP_TIME_TEXT];
    assert_int_equal(seconds_of(op_time_format(NOW * OP_SECOND, text), 0), NOW);
}

static void a_time_of_day_is_the_last_one_or_the_next_after_since(void **state)
{
    (void)state;
    assert_int_equal(seconds_of("9:00", 0), NOW - 3 * HOUR);
    assert_int_equal(seconds_of("13:00", 0), NOW - 22 * HOUR); /* over the short night */
    assert_int_equal(seconds_of("13:00", NOW - HOUR), NOW + HOUR);
    assert_int_equal(seconds_of("00:30", seconds_of("23:30", 0)), NOW - 10 * HOUR - 1800);
}

static void what_is_no_time_is_refused(void **state)
{
    (void)state;
    const char *const bad[] = {"",
                               "5",
                               "-",
                               "@",
                               "@1x",
                               "@99999999999999999999",
                               "25:00",
                               "24:01",
                               "12:60",
                               "12:",
                               "2023-02-29",
                               "2024-00-10",
                               "2024-01-00",
                               "2024-0101",
                               "2024-01-01T",
                               "2024-01-01T10:00+1",
                               "-5 parsecs"};
    for (size_t i = 0; i < OP_COUNT_OF(bad); i++) {
        uint64_t time;
        if (op_time_parse(bad[i], NOW * OP_SECOND, 0, &time, NULL) != -EINVAL)
            fail_msg("'%s' was accepted", bad[i]);
    }
}

static void a_key_in_braces_replaces_the_common_one(void **state)
{
    (void)state;
    const char *const words[] = {"cpu:1", "a\\,b,c", "{", "cpu:2-3", "}", "{", "}"};
    struct op_spec spec = {0}, old = {0};
    assert_int_equal(op_spec_parse(&spec, &old, words, OP_COUNT_OF(words), NULL), 1);
    assert_int_equal(old.values[OP_SPEC_CPU].count, 1);
    assert_int_equal(old.values[OP_SPEC_CPU].items[0].high, 3);
    assert_int_equal(spec.values[OP_SPEC_CPU].items[0].high, 1);
    assert_string_equal(old.values[OP_SPEC_IMAGE].items[0].text, "a,b");
    op_spec_free(&spec);
    op_spec_free(&old);
}

enum {
    APPS = 3,
    FUNCTIONS = 6,
    SAMPLES = 5000,
    DEPTH = 9
};

/* What the query layer should find, counted one sample at a time. */
struct truth {
    uint64_t own[APPS][FUNCTIONS], inclusive[APPS][FUNCTIONS], arcs[APPS][FUNCTIONS][FUNCTIONS];
};

static void add_random_sample(struct op_encoder *encoder, uint32_t mapping, const uint32_t *threads,
                              struct truth *truth, uint64_t *seed)
{
    size_t app = test_random(seed) % APPS, function = 0;
    bool seen[FUNCTIONS] = {0}, called[FUNCTIONS][FUNCTIONS] = {{0}}, is_new;
    struct op_encoder_sample sample = {.thread = threads[app], .cpu = test_random(seed) % 4};
    for (size_t depth = 1 + test_random(seed) % DEPTH; depth; depth--) {
        size_t caller = function;
        function = test_random(seed) % FUNCTIONS;
        truth->inclusive[app][function] += !seen[function];
        seen[function] = true;
        if (sample.stack) {
            truth->arcs[app][caller][function] += !called[caller][function];
            called[caller][function] = true;
        }
        sample.stack = op_encoder_stack(encoder, sample.stack, mapping,
                                        16 + 16 * function + test_random(seed) % 2, &is_new);
    }
    truth->own[app][function]++;
    assert_int_equal(op_encoder_sample(encoder, &sample), 0);
}

/* Programs "0", "1"... run random recursive stacks of one library's functions "0", "1"... */
static void write_random_session(const char *path, struct truth *truth)
{
    struct op_event_info event = {"cycles", "", "cycles", 10, 0, 0};
    struct op_run_info run = {"", "", "", "", "", 0, true, false, &event, 1, NULL, 0};
    struct op_encoder *encoder = op_encoder_create(&run, 0);
    struct op_buffer names = {0}, frames = {0};
    uint32_t image = op_encoder_image(encoder, OP_IMAGE_FILE, "/gone/library"), threads[APPS];
    uint32_t mapping = op_encoder_mapping(encoder, image, 0, 4096, 0);
    for (uint32_t i = 0; i < FUNCTIONS; i++) {
        char name[] = {(char)('0' + i), 0};
        op_names_symbol(&names, image,
                        &(struct op_symbol_def){16 + 16 * i, 16, 16 + 16 * i, name, NULL, 0});
        struct op_process_def process = {.key = {i + 1, 1}, .app = name};
        if (i < APPS)
            threads[i] =
                op_encoder_thread(encoder, op_encoder_process(encoder, &process), i + 1, "", "");
    }
    uint64_t seed = 1;
    for (int i = 0; i < SAMPLES; i++)
        add_random_sample(encoder, mapping, threads, truth, &seed);
    assert_int_equal(op_encoder_end_slice(encoder, OP_SECOND, 2 * OP_SECOND, &frames), 0);
    assert_int_equal(op_names_frame(&names, &frames), 0);
    struct op_segment *segment;
    int folder = open(path, O_RDONLY | O_DIRECTORY);
    assert_int_equal(op_segment_create(folder, &segment, NULL), 0);
    assert_int_equal(op_segment_append(segment, &frames, NULL), 0);
    assert_int_equal(op_segment_close(segment, NULL), 0);
    close(folder);
    op_encoder_destroy(encoder);
    op_buffer_free(&names);
    op_buffer_free(&frames);
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *walk)
{
    (void)facts, (void)type, (void)walk;
    return remove(path);
}

static int number_of(const struct op_rows *rows, size_t place)
{
    return *op_row_function(rows, &rows->rows.items[place])->name - '0';
}

static void check_rows(const struct op_rows *rows, const struct truth *truth)
{
    struct op_graph graph = {0};
    assert_int_equal(op_graph_build(&graph, rows), 0);
    assert_int_equal(rows->rows.count, APPS * FUNCTIONS);
    for (size_t i = 0; i < rows->rows.count; i++) {
        const struct op_row *row = &rows->rows.items[i];
        int app = *row->group->app - '0', function = number_of(rows, i);
        assert_true(!i || row[-1].rank >= row->rank);
        assert_int_equal(row->cells[0].self.samples, truth->own[app][function]);
        assert_int_equal(row->cells[0].inclusive.samples, truth->inclusive[app][function]);
        size_t callers, callees;
        const struct op_arc *in = op_graph_callers(&graph, i, &callers);
        const struct op_arc *out = op_graph_callees(&graph, i, &callees);
        assert_int_equal(callers + callees, 2 * FUNCTIONS);
        for (size_t j = 0; j < FUNCTIONS; j++) {
            assert_int_equal(op_arc_amounts(&graph, &in[j])->samples,
                             truth->arcs[app][number_of(rows, in[j].caller)][function]);
            assert_int_equal(op_arc_amounts(&graph, &out[j])->samples,
                             truth->arcs[app][function][number_of(rows, out[j].callee)]);
        }
    }
    op_graph_free(&graph);
}

static void check_tree(const struct op_tree *tree, const struct truth *truth)
{
    const struct op_tree_node *nodes = tree->nodes.items;
    uint64_t own[APPS][FUNCTIONS] = {{0}};
    for (size_t i = 1; i < tree->nodes.count; i++) {
        size_t app = i;
        while (nodes[app].parent)
            app = nodes[app].parent;
        own[*nodes[app].name - '0'][*nodes[i].name - '0'] +=
            op_event_count(tree->event, nodes[i].weight);
        assert_true(!nodes[i].next_sibling || *nodes[i].name < *nodes[nodes[i].next_sibling].name);
    }
    assert_memory_equal(own, truth->own, sizeof own);
}

static void rows_graph_and_tree_agree_with_counting_by_hand(void **state)
{
    (void)state;
    char path[] = "/tmp/query-test-XXXXXX";
    struct truth truth = {0};
    assert_non_null(mkdtemp(path));
    write_random_session(path, &truth);

    for (enum op_profile_detail detail = OP_KEEP_SYMBOLS; detail <= OP_KEEP_MAPPINGS; detail++) {
        struct op_query *query = op_query_create(&(struct op_query_options){.detail = detail});
        struct op_spec spec = {0};
        struct op_selection selection = {0};
        struct op_rows rows = {0};
        struct op_tree tree = {0};
        struct op_rows_options options = {.level = OP_ROWS_FUNCTION, .inclusive = true};
        assert_int_equal(op_spec_add(&spec, OP_SPEC_SESSION, path, NULL), 0);
        assert_int_equal(op_query_select(query, &spec,
                                         &(struct op_grouping){.keys = OP_BY_APP | OP_BY_STACK},
                                         &selection, NULL),
                         0);
        assert_int_equal(selection.samples, SAMPLES);
        assert_int_equal(op_rows_build(&rows, query, &selection, &options), 0);
        check_rows(&rows, &truth);
        assert_int_equal(op_tree_build(&tree, query, &selection, NULL), 0);
        check_tree(&tree, &truth);
        op_tree_free(&tree);
        op_rows_free(&rows);
        op_selection_free(&selection);
        op_spec_free(&spec);
        op_query_destroy(query);
    }
    assert_int_equal(nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static void any_keys_group_the_same_samples(void **state)
{
    (void)state;
    char path[] = "/tmp/query-test-XXXXXX";
    struct truth truth = {0};
    assert_non_null(mkdtemp(path));
    write_random_session(path, &truth);
    struct op_query *query = op_query_create(&(struct op_query_options){0});
    struct op_spec spec = {0};
    struct op_selection selection = {0};
    struct op_grouping grouping = {.keys = OP_BY_TGID | OP_BY_CPU | OP_BY_TIME | OP_BY_LABEL,
                                   .labels = {"none"}};
    assert_int_equal(op_spec_add(&spec, OP_SPEC_SESSION, path, NULL), 0);
    assert_int_equal(op_spec_add(&spec, OP_SPEC_INCLUDE_SYMBOLS, "1,2", NULL), 0);
    assert_int_equal(op_query_select(query, &spec, &grouping, &selection, NULL), 0);
    assert_int_equal(selection.counts.count, APPS * 4);
    uint64_t weights[APPS] = {0};
    for (size_t i = 0; i < selection.counts.count; i++) {
        const struct op_group *group = selection.counts.items[i].group;
        assert_string_equal(group->app, "");
        assert_int_equal(group->time, OP_SECOND);
        weights[group->tgid - 1] += selection.counts.items[i].weight;
    }
    for (size_t app = 0; app < APPS; app++)
        assert_int_equal(weights[app], 10 * (truth.own[app][1] + truth.own[app][2]));
    op_selection_free(&selection);
    op_spec_free(&spec);
    op_query_destroy(query);
    assert_int_equal(nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static void every_view_writes_to_memory_and_reports_a_failed_write(void **state)
{
    (void)state;
    char path[] = "/tmp/query-test-XXXXXX";
    struct truth truth = {0};
    assert_non_null(mkdtemp(path));
    write_random_session(path, &truth);
    for (const struct op_view *view = op_views; view->name; view++)
        for (int fails = 0; fails < 2; fails++) {
            struct op_report report = {.view = view,
                                       .argv = (const char *[]){NULL},
                                       .symbols = 1,
                                       .grouping.keys = OP_BY_APP | OP_BY_THREAD | OP_BY_STACK};
            char *text = NULL;
            size_t size = 0;
            FILE *output = fails ? fopen("/dev/full", "w") : open_memstream(&text, &size);
            assert_int_equal(op_spec_add(&report.spec, OP_SPEC_SESSION, path, NULL), 0);
            assert_int_equal(op_report_select(&report, NULL), 0);
            assert_int_equal(op_export(&report, output, NULL), fails ? -ENOSPC : 0);
            assert_true(fails || size > 100);
            fclose(output);
            free(text);
            op_report_free(&report);
        }
    assert_int_equal(nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_time),
        cmocka_unit_test(a_time_of_day_is_the_last_one_or_the_next_after_since),
        cmocka_unit_test(what_is_no_time_is_refused),
        cmocka_unit_test(a_key_in_braces_replaces_the_common_one),
        cmocka_unit_test(rows_graph_and_tree_agree_with_counting_by_hand),
        cmocka_unit_test(any_keys_group_the_same_samples),
        cmocka_unit_test(every_view_writes_to_memory_and_reports_a_failed_write),
    };
    return cmocka_run_group_tests(tests, set_zone, NULL);
}
