#include "tests/unit/unit.h"

#include <errno.h>

#include "libutil/clock.h"
#include "libutil/cursor.h"
#include "libutil/intern.h"
#include "libutil/line_reader.h"
#include "libutil/log.h"
#include "libutil/queue.h"
#include "libutil/text.h"

static void a_cursor_reads_what_a_buffer_wrote_and_no_more(void **state)
{
    (void)state;
    struct op_buffer buffer = {0};
    op_buffer_u32(&buffer, 0x01020304);
    op_buffer_uleb(&buffer, UINT64_MAX);
    op_buffer_zigzag(&buffer, INT64_MIN);
    op_buffer_u8(&buffer, 0x7e);
    op_buffer_string(&buffer, "name");
    assert_int_equal(buffer.data[0], 4);
    for (size_t size = 0; size <= buffer.size; size++) {
        struct op_cursor cursor = op_cursor_over(buffer.data, size);
        bool right = op_cursor_u32(&cursor) == 0x01020304;
        right &= op_cursor_uleb(&cursor) == UINT64_MAX;
        right &= op_cursor_zigzag(&cursor) == INT64_MIN;
        right &= op_cursor_sleb(&cursor) == -2;
        right &= !strcmp(op_cursor_string(&cursor), "name");
        assert_int_equal(right, size == buffer.size);
        assert_int_equal(cursor.failed, size < buffer.size);
    }
    op_buffer_free(&buffer);
}

static void a_table_matches_an_array(void **state)
{
    (void)state;
    enum {
        KEYS = 500
    };
    uint64_t model[KEYS] = {0}, seed = 2;
    struct op_table table = {0};
    for (uint64_t step = 1; step < 100000; step++) {
        uint64_t key = test_random(&seed) % KEYS;
        assert_int_equal(op_table_get(&table, key / 7, key % 7), model[key]);
        if (test_random(&seed) % 2) {
            assert_int_equal(op_table_put(&table, key / 7, key % 7, model[key] = step), 0);
        } else {
            assert_int_equal(op_table_remove(&table, key / 7, key % 7), model[key]);
            model[key] = 0;
        }
    }
    op_table_free(&table);
}

static void an_iteration_that_removes_entries_reaches_all_the_others(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        uint64_t random = seed, unwanted = test_random(&random) % 1024, seen = 0;
        struct op_table table = {0};
        for (uint64_t bit = 1; bit < 1024; bit *= 2)
            assert_int_equal(op_table_put(&table, bit, seed, bit), 0);
        size_t position = 0;
        for (struct op_table_entry *entry; (entry = op_table_next(&table, &position));) {
            seen |= entry->value;
            if (entry->value & unwanted)
                op_table_remove_current(&table, &position);
        }
        assert_int_equal(seen, 1023);
        for (uint64_t bit = 1; bit < 1024; bit *= 2)
            assert_int_equal(op_table_get(&table, bit, seed), bit & ~unwanted);
        op_table_free(&table);
    }
}

static void equal_bytes_are_interned_once(void **state)
{
    (void)state;
    struct op_intern pool = {0};
    assert_int_equal(op_intern_id(&pool, "ab", 2), 0);
    assert_int_equal(op_intern_id(&pool, "ab", 3), 1);
    assert_int_equal(op_intern_id(&pool, "", 0), 2);
    assert_ptr_equal(op_intern_string(&pool, "ab"), pool.copies.items[0]);
    assert_string_equal(pool.copies.items[0], "ab");

    char again[] = "new";
    const char *texts[] = {"new", "ab", again};
    const char **places[] = {&texts[0], &texts[1], &texts[2]};
    assert_int_equal(op_intern_strings(&pool, places, OP_COUNT_OF(places)), 0);
    assert_int_equal(pool.copies.count, 4);
    assert_ptr_equal(texts[0], op_intern_string(&pool, "new"));
    assert_ptr_equal(texts[1], pool.copies.items[0]);
    assert_ptr_equal(texts[2], texts[0]);
    op_intern_free(&pool);
}

static void note_line(struct op_buffer *seen, const struct op_line *line)
{
    op_buffer_printf(seen, "[%.*s%s]", (int)line->length, line->text, line->overlong ? "+" : "");
}

static void lines_are_the_same_in_pieces_of_any_size(void **state)
{
    (void)state;
    static const char input[] = "\xef\xbb\xbfone\r\n\n1234567\n12345678\nlast";
    for (size_t piece = 1; piece < sizeof input; piece++) {
        struct op_line_reader reader = {.limit = 8};
        struct op_buffer seen = {0};
        struct op_line line;
        for (size_t done = 0; done < sizeof input - 1; done += piece) {
            op_line_reader_feed(&reader, input + done, OP_MIN(piece, sizeof input - 1 - done));
            while (op_line_reader_next(&reader, &line))
                note_line(&seen, &line);
        }
        assert_true(op_line_reader_finish(&reader, &line));
        note_line(&seen, &line);
        assert_false(op_line_reader_finish(&reader, &line));
        assert_string_equal(op_buffer_text(&seen), "[one][][1234567][1234567+][last]");
        op_buffer_free(&seen);
        op_line_reader_free(&reader);
    }
}

static void hostile_text_is_escaped_or_repaired(void **state)
{
    (void)state;
    static const char text[] = "é\x1b[2J\n\xff\xc2\x9b\xed\xa0\x80";
    struct op_buffer out = {0};
    op_text_printable(&out, text, sizeof text - 1);
    assert_string_equal(op_buffer_text(&out), "é\\x1b[2J\\x0a\\xff\\xc2\\x9b\\xed\\xa0\\x80");
    op_buffer_clear(&out);
    op_text_utf8(&out, "a\xc0\xafé\xe2", 6);
    assert_string_equal(op_buffer_text(&out), "a\uFFFD\uFFFDé\uFFFD");
    op_buffer_free(&out);
}

static void numbers_sizes_and_durations_are_parsed_strictly(void **state)
{
    (void)state;
    uint64_t value = 0;
    assert_true(op_parse_hex("0XfF", 4, &value) && value == 255);
    assert_false(op_parse_hex("0x", 2, &value));
    assert_false(op_parse_hex("10000000000000000", 17, &value));
    assert_false(op_parse_decimal("18446744073709551616", 20, &value));
    assert_true(op_parse_size("1.5GiB", &value) && value == 3 << 29);
    assert_true(op_parse_size("4096", &value) && value == 4096);
    assert_true(op_parse_duration("1h30m", &value) && value == 5400 * OP_SECOND);
    assert_true(op_parse_duration("2", &value) && value == 2 * OP_SECOND);
    const char *bad[] = {"", "-1", "1x", "1e9", "k", "99999999999999999999", "1 2"};
    for (size_t i = 0; i < OP_COUNT_OF(bad); i++) {
        assert_false(op_parse_size(bad[i], &value));
        assert_false(op_parse_duration(bad[i], &value));
    }
}

static void keep_line(void *context, const char *line)
{
    op_buffer_printf(context, "%s\n", line);
}

static void a_flood_is_thinned_out_and_hides_no_other_message(void **state)
{
    (void)state;
    struct op_buffer lines = {0};
    struct op_log *log = op_log_create(keep_line, &lines);
    for (int i = 0; i < 10000; i++)
        op_log(log, "flood %d", i);
    op_log(log, "name %s", "a\nb");
    op_log_destroy(log);
    assert_true(lines.size < 4000);
    assert_non_null(strstr(op_buffer_text(&lines), "name a\\x0ab\n"));
    assert_non_null(strstr(op_buffer_text(&lines), "similar lines were left out"));
    op_buffer_free(&lines);
}

static void a_queue_is_bounded_and_drains_after_closing(void **state)
{
    (void)state;
    int items[3];
    struct op_queue *queue = op_queue_create(2);
    assert_int_equal(op_queue_push(queue, items, false), 0);
    assert_int_equal(op_queue_push(queue, items + 1, false), 0);
    assert_int_equal(op_queue_push(queue, items + 2, false), -EAGAIN);
    op_queue_close(queue);
    assert_int_equal(op_queue_push(queue, items + 2, true), -EPIPE);
    assert_ptr_equal(op_queue_pop(queue, true), items);
    assert_ptr_equal(op_queue_pop(queue, true), items + 1);
    assert_null(op_queue_pop(queue, true));
    op_queue_destroy(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cursor_reads_what_a_buffer_wrote_and_no_more),
        cmocka_unit_test(a_table_matches_an_array),
        cmocka_unit_test(an_iteration_that_removes_entries_reaches_all_the_others),
        cmocka_unit_test(equal_bytes_are_interned_once),
        cmocka_unit_test(lines_are_the_same_in_pieces_of_any_size),
        cmocka_unit_test(hostile_text_is_escaped_or_repaired),
        cmocka_unit_test(numbers_sizes_and_durations_are_parsed_strictly),
        cmocka_unit_test(a_flood_is_thinned_out_and_hides_no_other_message),
        cmocka_unit_test(a_queue_is_bounded_and_drains_after_closing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
