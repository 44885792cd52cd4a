/*
 * Replays the walkers of PHP and Ruby, and their names, on memory that was saved from real builds.
 * After a change to a layout or to what is read, make each file in tests/fixtures/runtimes again:
 *
 *     save_process php-8.X PHP <tests/workloads/php/stopped.php
 *     save_process ruby-3.X RUBY --disable-gems <tests/workloads/ruby/stopped.rb
 */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>

#include "libruntime/php/walker.h"
#include "libruntime/ruby/lines.h"
#include "libruntime/ruby/walker.h"
#include "libutil/array.h"
#include "libutil/io.h"
#include "tests/unit/saved_process.h"

#define PHP_FILE " Standard input code:"
#define RUBY_FILE " a file with a name that is too long to be embedded.rb:"

static const char php_stack[] =
    "posix_kill :0\nShop\\stop" PHP_FILE "6\n-\narray_map :0\nShop\\inner" PHP_FILE "11\n"
    "Shop\\middle" PHP_FILE "16\nShop\\Größe::outer" PHP_FILE "23\n-\nGenerator::current :0\n"
    "class@anonymous::run" PHP_FILE "30\n{main}" PHP_FILE "33\n-\n";
static const char old_ruby_stack[] =
    "kill :0\nstop -:4\nblock in 计算 -:10\n-\neach :0\n"
    "each_entry :0\n计算 -:9\nfar" RUBY_FILE "122\n<main> -:17\n-\n";
static const char new_ruby_stack[] =
    "Process.kill :0\nShop::Größe.stop -:4\nblock in Shop::Größe#计算 -:10\n-\nArray#each :0\n"
    "Enumerable#each_entry :0\nShop::Größe#计算 -:9\nObject#far" RUBY_FILE "122\n<main> -:17\n-\n";

static const struct {
    const char *name, *stack;
    const char *texts[3]; /* two of those that name the second frame */
} builds[] = {
    {"php-8.0", php_stack, {"Shop\\stop", "Standard input code"}},
    {"php-8.1", php_stack, {"Shop\\stop", "Standard input code"}},
    {"php-8.2", php_stack, {"Shop\\stop", "Standard input code"}},
    {"php-8.4", php_stack, {"Shop\\stop", "Standard input code"}},
    {"php-8.5", php_stack, {"Shop\\stop", "Standard input code"}},
    {"ruby-3.1", old_ruby_stack, {"stop"}},
    {"ruby-3.2", old_ruby_stack, {"stop"}},
    {"ruby-3.3", new_ruby_stack, {"stop", "Shop::Größe"}},
    {"ruby-3.4", new_ruby_stack, {"stop", "Shop::Größe"}},
};

struct fixture {
    struct op_buffer bytes, text;
    struct saved_process *saved;
    struct op_memory memory;
    const struct op_inspector *inspector;
    struct op_inspected process;
};

static void load(const char *name, struct fixture *fixture)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/tests/fixtures/runtimes/%s", getenv("OP_SOURCE"), name);
    *fixture = (struct fixture){0};
    assert_int_equal(op_read_file(AT_FDCWD, path, 1 << 20, &fixture->bytes), 0);
    struct saved_process *saved = fixture->saved = (struct saved_process *)fixture->bytes.data;
    fixture->memory = op_memory_saved(saved + 1, fixture->bytes.size - sizeof *saved);
    fixture->inspector = op_languages[saved->language].inspector;
    fixture->process = (struct op_inspected){.file = &saved->file, .bias = saved->bias};
    assert_int_equal(fixture->inspector->attach(&fixture->process, &fixture->memory, NULL), 0);
}

static void unload(struct fixture *fixture)
{
    op_buffer_free(&fixture->bytes);
    op_buffer_free(&fixture->text);
}

static const char *replay(struct fixture *fixture, bool from_copies)
{
    op_buffer_clear(&fixture->text);
    assert_int_equal(replay_process(fixture->saved, &fixture->memory, from_copies, &fixture->text),
                     0);
    return op_buffer_text(&fixture->text);
}

/* Returns the question about the second frame, which is the innermost that is not written in C. */
static struct op_question second_frame(struct fixture *fixture)
{
    static struct op_walk walk;
    op_walk_begin(&walk, &fixture->memory);
    walk.thread_pointer = fixture->saved->thread_pointer;
    op_inspect_walk(fixture->inspector, &fixture->process.attachment.layout, &walk);
    struct op_cursor entries = op_cursor_over(walk.entries, walk.header.size);
    const struct op_walk_entry *entry;
    op_cursor_bytes(&entries, sizeof *entry);
    while ((entry = op_cursor_bytes(&entries, sizeof *entry)) && entry->type == OP_WALK_MEMORY)
        op_cursor_bytes(&entries, op_walk_padded(entry->position));
    assert_non_null(entry);
    return (struct op_question){.address = entry->address, .cookie = entry->cookie};
}

static bool is_described(struct fixture *fixture, struct op_question question)
{
    return op_inspect_describe(fixture->inspector, &fixture->process, &fixture->memory, &question,
                               &fixture->text);
}

static void each_version_gives_its_functions_files_and_lines(void **state)
{
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(builds); i++) {
        struct fixture fixture;
        load(builds[i].name, &fixture);
        assert_string_equal(replay(&fixture, false), builds[i].stack);
        /* The walker's copies are enough, without the process. */
        assert_string_equal(replay(&fixture, true), builds[i].stack);
        unload(&fixture);
    }
}

/* Changes the first letter of a text, and the hash that PHP keeps before it. */
static void rename_in_place(struct fixture *fixture, const char *text)
{
    uint64_t address = 0;
    struct op_cursor pieces = op_cursor_over(fixture->memory.saved, fixture->memory.saved_size);
    for (const struct op_walk_entry *piece; (piece = op_cursor_bytes(&pieces, sizeof *piece));) {
        const void *bytes = op_cursor_bytes(&pieces, op_walk_padded(piece->position));
        if (piece->position == strlen(text) && !memcmp(bytes, text, piece->position))
            address = piece->address;
    }
    assert_int_not_equal(address, 0);
    poke_saved_memory(&fixture->memory, address, 'x', 1);
    if (fixture->saved->language == OP_LANGUAGE_PHP)
        poke_saved_memory(&fixture->memory, address - OP_PHP_STRING_DATA + OP_PHP_STRING_HASH, 0,
                          8);
}

static void a_function_that_took_anothers_addresses_does_not_get_its_name(void **state)
{
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(builds); i++) {
        for (const char *const *text = builds[i].texts; *text; text++) {
            struct fixture fixture;
            load(builds[i].name, &fixture);
            struct op_question before = second_frame(&fixture);
            assert_true(is_described(&fixture, before));
            rename_in_place(&fixture, *text);
            assert_false(is_described(&fixture, before));
            assert_true(is_described(&fixture, second_frame(&fixture)));
            unload(&fixture);
        }
    }
}

static void a_php_name_that_bpf_could_not_read_is_read_later(void **state)
{
    static struct op_walk walk;
    struct fixture fixture;
    struct op_php_layout layout;
    (void)state;
    load("php-8.2", &fixture);
    memcpy(&layout, &fixture.process.attachment.layout, sizeof layout);
    struct op_question readable = second_frame(&fixture), unreadable = readable;
    op_walk_begin(&walk, &fixture.memory);
    assert_true(op_php_fetch_function(&walk, &layout, readable.address));
    walk.memory = &(struct op_memory){.read = fixture.memory.read};
    unreadable.cookie = op_php_cookie(&walk, &layout);
    walk.memory = NULL;
    assert_int_not_equal(unreadable.cookie, readable.cookie);
    assert_true(is_described(&fixture, unreadable));
    unload(&fixture);
}

static void php_frames_that_form_a_circle_end_in_a_truncated_stack(void **state)
{
    struct fixture fixture;
    struct op_php_layout layout;
    (void)state;
    load("php-8.5", &fixture);
    memcpy(&layout, &fixture.process.attachment.layout, sizeof layout);
    uint64_t frame = op_memory_u64(&fixture.memory, layout.current_frame);
    poke_saved_memory(&fixture.memory, frame + OP_PHP_FRAME_CALLER, frame, 8);
    assert_non_null(strstr(replay(&fixture, false), "\ntruncated\n"));
    unload(&fixture);
}

static void a_thread_that_is_not_rubys_gets_no_frames(void **state)
{
    struct fixture fixture;
    (void)state;
    load("ruby-3.4", &fixture);
    fixture.saved->thread_pointer += 4096;
    assert_string_equal(replay(&fixture, false), "");
    unload(&fixture);
}

static void rubys_lines_are_found_in_each_part_of_the_index(void **state)
{
    /* Entries begin at the words 0, 2, 54 + 65 and 54 + 512. */
    static const uint32_t entries[][3] = {{10}, {11}, {7}, {300}};
    static const uint32_t lines[][2] = {{0, 0},    {1, 10},  {2, 10},  {3, 11},
                                        {119, 11}, {120, 7}, {566, 7}, {567, 300}};
    uint64_t index[6 + 2 * 10] = {[6 + 2 + 1] = 2, [6 + 10 + 2] = 1};
    struct op_description_writer writer = {0};
    struct op_buffer bytes = {0};
    (void)state;
    for (unsigned word = 0; word < 54; word++)
        index[word / 9] |= (uint64_t)(word < 2 ? 1 : 2) << word % 9 * 7;
    op_description_add_function(&writer, "f", "file", 1);
    op_ruby_add_lines(&writer, op_cursor_over(entries, sizeof entries),
                      op_cursor_over(index, sizeof index));
    assert_true(op_description_encode(&writer, &bytes));
    struct op_description *description = op_description_decode(bytes.data, bytes.size);
    for (size_t i = 0; i < OP_COUNT_OF(lines); i++) {
        const struct op_source_row *row;
        assert_int_equal(op_description_rows_at(description, lines[i][0], &row), 1);
        assert_int_equal(row->line, lines[i][1]);
    }
    free(description);
    op_buffer_free(&bytes);
    op_description_writer_free(&writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_version_gives_its_functions_files_and_lines),
        cmocka_unit_test(a_function_that_took_anothers_addresses_does_not_get_its_name),
        cmocka_unit_test(a_php_name_that_bpf_could_not_read_is_read_later),
        cmocka_unit_test(php_frames_that_form_a_circle_end_in_a_truncated_stack),
        cmocka_unit_test(a_thread_that_is_not_rubys_gets_no_frames),
        cmocka_unit_test(rubys_lines_are_found_in_each_part_of_the_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
