/*
 * Replays CPython's walker and its names on memory that was saved from real builds. After a change
 * to the layout or to what is read, make each file again:
 *
 *     save_process tests/fixtures/runtimes/python-3.X PYTHON -I -S
 * <tests/workloads/python/stopped.py
 */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>

#include "libruntime/python/lines.h"
#include "libruntime/python/walker.h"
#include "libutil/array.h"
#include "libutil/io.h"
#include "tests/unit/saved_process.h"

/* Up to 3.10 each frame has a call of the loop of its own, and a name has no class. */
static const char old_stack[] = "stop <stdin>:8\n-\ngröße <stdin>:12\n-\n计算 <stdin>:17\n-\n"
                                "far <stdin>:24\n-\n<module> <stdin>:29\n-\n";
static const char new_stack[] = "stop <stdin>:8\n-\ngröße <stdin>:12\n-\nMaker.计算 <stdin>:17\n"
                                "far <stdin>:24\n<module> <stdin>:29\n-\n";
static const char *const versions[] = {"3.9",   "3.10", "3.11",  "3.12", "3.13",
                                       "3.13t", "3.14", "3.14t", "3.15"};

struct fixture {
    struct op_buffer bytes;
    struct saved_process *saved;
    struct op_memory memory;
    struct op_buffer text;
};

static void load(const char *version, struct fixture *fixture)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/tests/fixtures/runtimes/python-%s", getenv("OP_SOURCE"),
             version);
    *fixture = (struct fixture){0};
    assert_int_equal(op_read_file(AT_FDCWD, path, 1 << 20, &fixture->bytes), 0);
    fixture->saved = (struct saved_process *)fixture->bytes.data;
    fixture->memory =
        op_memory_saved(fixture->saved + 1, fixture->bytes.size - sizeof *fixture->saved);
}

static const char *replay(struct fixture *fixture, bool from_copies)
{
    op_buffer_clear(&fixture->text);
    assert_int_equal(replay_process(fixture->saved, &fixture->memory, from_copies, &fixture->text),
                     0);
    return op_buffer_text(&fixture->text);
}

static void unload(struct fixture *fixture)
{
    op_buffer_free(&fixture->bytes);
    op_buffer_free(&fixture->text);
}

static void each_version_gives_its_functions_files_and_lines(void **state)
{
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(versions); i++) {
        struct fixture fixture;
        load(versions[i], &fixture);
        assert_string_equal(replay(&fixture, false), i < 2 ? old_stack : new_stack);
        unload(&fixture);
    }
}

static void the_walkers_copies_name_the_frames_without_the_process(void **state)
{
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(versions); i++) {
        struct fixture fixture;
        load(versions[i], &fixture);
        assert_string_equal(replay(&fixture, true), i < 2 ? old_stack : new_stack);
        unload(&fixture);
    }
}

static void another_thread_gets_none_of_these_frames(void **state)
{
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(versions); i++) {
        struct fixture fixture;
        load(versions[i], &fixture);
        fixture.saved->thread_pointer += 4096;
        assert_string_equal(replay(&fixture, false), "");
        unload(&fixture);
    }
}

/* Takes steps until the walk stands before its innermost frame. */
static struct op_python_walk *begin_walk(struct fixture *fixture, struct op_python_layout *layout,
                                         struct op_walk *walk)
{
    struct op_python_walk *progress = (struct op_python_walk *)walk->state;
    memcpy(layout, fixture->saved->file.words, sizeof *layout);
    layout->runtime += fixture->saved->bias;
    op_walk_begin(walk, &fixture->memory);
    walk->thread_pointer = fixture->saved->thread_pointer;
    while (progress->phase != OP_PYTHON_FRAME)
        assert_true(op_python_step(walk, layout));
    return progress;
}

static void a_function_that_took_anothers_addresses_does_not_get_its_name(void **state)
{
    static struct op_walk walk;
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(versions); i++) {
        struct fixture fixture;
        struct op_python_layout layout;
        load(versions[i], &fixture);
        struct op_python_walk *progress = begin_walk(&fixture, &layout, &walk);
        assert_true(op_python_step(&walk, &layout));
        struct op_question question = {.address = progress->code, .cookie = progress->cookie};
        struct op_inspected process = {.file = &fixture.saved->file};
        memcpy(&process.attachment.layout, &layout, sizeof layout);
        const struct op_inspector *python = op_languages[OP_LANGUAGE_PYTHON].inspector;
        assert_true(
            op_inspect_describe(python, &process, &fixture.memory, &question, &fixture.text));

        /* Every pointer stays as it was. The new name has no hash yet, and the code a new number.
         */
        uint64_t name = op_memory_u64(&fixture.memory, question.address + layout.code_name);
        poke_saved_memory(&fixture.memory, name + layout.string_ascii_data, 'x', 1);
        poke_saved_memory(&fixture.memory, name + layout.string_length + 8, UINT64_MAX, 8);
        if (layout.code_version)
            poke_saved_memory(&fixture.memory, question.address + layout.code_version, 123456, 4);
        assert_false(
            op_inspect_describe(python, &process, &fixture.memory, &question, &fixture.text));
        unload(&fixture);
    }
}

static void frames_that_form_a_circle_end_in_a_truncated_stack(void **state)
{
    static struct op_walk walk;
    struct fixture fixture;
    struct op_python_layout layout;
    (void)state;
    load("3.13", &fixture);
    uint64_t frame = begin_walk(&fixture, &layout, &walk)->frame;
    poke_saved_memory(&fixture.memory, frame + layout.frame_previous, frame, 8);
    assert_non_null(strstr(replay(&fixture, false), "stop <stdin>:8\ntruncated\n"));
    unload(&fixture);
}

static void a_loop_that_has_not_set_its_frame_yet_is_left_out(void **state)
{
    static struct op_walk walk;
    (void)state;
    for (size_t i = 0; i < 2; i++) {
        struct fixture fixture;
        struct op_python_layout layout;
        load(i ? "3.12" : "3.11", &fixture);
        poke_saved_memory(&fixture.memory,
                          begin_walk(&fixture, &layout, &walk)->cframe + layout.cframe_frame,
                          0x1234, 8);
        assert_string_equal(replay(&fixture, false), strstr(new_stack, "größe"));
        unload(&fixture);
    }
}

/* Each table has one instruction at line 11, one 300 lines further, and one 10 lines back. */
static void lines_may_jump_far_and_backwards(void **state)
{
    static const struct {
        uint32_t minor;
        uint8_t table[16];
        size_t size;
    } cases[] = {{9, {0, 1, 2, 127, 0, 127, 0, 46, 2, 0xf6}, 10},
                 {10, {2, 1, 0, 127, 0, 127, 2, 46, 2, 0xf6, 2, 0x80}, 12},
                 {11, {0xd8, 0, 0, 0xe8, 0x58, 0x09, 0xe8, 21, 0xf8}, 9}};
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++) {
        struct op_description_writer writer = {0};
        struct op_buffer encoded = {0};
        op_description_add_function(&writer, "f", NULL, 10);
        op_python_add_lines(&writer, cases[i].minor, 10,
                            op_cursor_over(cases[i].table, cases[i].size));
        assert_true(op_description_encode(&writer, &encoded));
        struct op_description *description = op_description_decode(encoded.data, encoded.size);
        static const uint32_t lines[] = {11, 311, 301, 301};
        for (uint32_t j = 0; j < OP_COUNT_OF(lines); j++) {
            const struct op_source_row *row;
            assert_int_equal(op_description_rows_at(description, 2 * j, &row), 1);
            assert_int_equal(row->line, lines[j]);
        }
        free(description);
        op_buffer_free(&encoded);
        op_description_writer_free(&writer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_version_gives_its_functions_files_and_lines),
        cmocka_unit_test(the_walkers_copies_name_the_frames_without_the_process),
        cmocka_unit_test(another_thread_gets_none_of_these_frames),
        cmocka_unit_test(a_function_that_took_anothers_addresses_does_not_get_its_name),
        cmocka_unit_test(frames_that_form_a_circle_end_in_a_truncated_stack),
        cmocka_unit_test(a_loop_that_has_not_set_its_frame_yet_is_left_out),
        cmocka_unit_test(lines_may_jump_far_and_backwards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
