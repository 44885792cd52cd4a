/*
 * Replays V8's stepper and its names on memory that was saved from real builds of Node. The files
 * lack the builtins, so the interpreter shows only through the flags below. After a change to what
 * is read, make each file again:
 *
 *     STACK_SIZE=2048 save_process tests/fixtures/runtimes/node-NN NODE --allow-natives-syntax \
 *         --interpreted-frames-native-stack --log-code --no-logfile-per-isolate --logfile=/dev/null
 * \
 *         - <tests/workloads/js/stopped.js
 */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>

#include "libruntime/js/frame_states.h"
#include "libutil/array.h"
#include "libutil/io.h"
#include "tests/unit/saved_process.h"

#define OPTIMISED_FRAMES                                                                           \
    "JS:inner [stdin]:5:15 [stdin]:7\n"                                                            \
    "JS:größe [stdin]:10:15 [stdin]:12\n"                                                        \
    "JS:turbofan [stdin]:14:18 [stdin]:17\n"                                                       \
    "JS:helper [stdin]:19:16 [stdin]:20\n"                                                         \
    "JS:maglev [stdin]:22:16 [stdin]:24\n"
#define OTHER_FRAMES                                                                               \
    "JS:tiers.sparkplug [stdin]:27:28 [stdin]:30\n"                                                \
    "JS:计算 [stdin]:34:5 [stdin]:36\n"                                                          \
    "JS: [stdin]:1:1 [stdin]:50\n"

static void load(const char *version, struct op_buffer *bytes)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/tests/fixtures/runtimes/node-%s", getenv("OP_SOURCE"), version);
    assert_int_equal(op_read_file(AT_FDCWD, path, 1 << 20, bytes), 0);
}

/* Frees the bytes. */
static void assert_replay(struct op_buffer *bytes, const char *expected)
{
    const struct saved_process *saved = (const void *)bytes->data;
    struct op_memory memory = op_memory_saved(saved + 1, bytes->size - sizeof *saved);
    struct op_buffer text = {0};
    assert_int_equal(replay_process(saved, &memory, false, &text), 0);
    assert_string_equal(op_buffer_text(&text), expected);
    op_buffer_free(&text);
    op_buffer_free(bytes);
}

static void each_tier_gives_its_functions_lines_and_inlined_calls(void **state)
{
    static const char *const versions[] = {"20", "22", "26"};
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(versions); i++) {
        struct op_buffer bytes = {0};
        load(versions[i], &bytes);
        assert_replay(&bytes, OPTIMISED_FRAMES OTHER_FRAMES);
    }
}

/* When objects die, the collector clears the weak pointers to them and leaves their bytes alone. */
static void the_remains_of_a_dead_function_give_no_name(void **state)
{
    enum {
        CLEARED = 3
    };
    struct op_buffer bytes = {0};
    (void)state;
    load("26", &bytes);
    struct op_cursor pieces = op_cursor_over(bytes.data, bytes.size);
    op_cursor_bytes(&pieces, sizeof(struct saved_process));
    for (const struct op_walk_entry *piece; (piece = op_cursor_bytes(&pieces, sizeof *piece));) {
        uint64_t *word = (uint64_t *)op_cursor_bytes(&pieces, op_walk_padded(piece->position));
        if (piece->position == 8 && *word % 8 == CLEARED && *word >> 32 && !(*word >> 47))
            *word = CLEARED;
    }
    /* Optimised code keeps its functions alive. */
    assert_replay(&bytes, OPTIMISED_FRAMES "Builtins_InterpreterEntryTrampoline :0\n"
                                           "Builtins_InterpreterEntryTrampoline :0\n");
}

/* `expected` has a letter for each byte: Framed, Bare, in a Register, if Marked, if a fUnction's.
 */
static void assert_states(const char *bytes, enum op_v8_frame_use use, const char *expected)
{
    struct op_buffer spans = {0};
    char states[64] = "";
    uint32_t size = (uint32_t)strlen(expected);
    op_v8_add_spans(
        &spans, &(struct op_v8_machine_code){(const uint8_t *)bytes, size, 0, use, OP_V8_PLAIN});
    const struct op_v8_span *list = (const void *)spans.data;
    for (size_t i = 0; i < spans.size / sizeof *list; i++)
        memset(states + list[i].offset, "FBRMU"[list[i].state], size - list[i].offset);
    assert_string_equal(states, expected);
    op_buffer_free(&spans);
}

#define ENTER "\x55\x48\x89\xe5"
#define LEAVE "\x48\x8b\xe5\x5d"
#define NOP "\x90"
/* cmp rcx, 2; jg +3; ret 16; then pop r10; lea rsp, [rsp + rcx * 8]; push r10; ret */
#define RETURN "\x48\x83\xf9\x02\x7f\x03\xc2\x10\x00"
#define RETURN_WITH_SURPLUS "\x41\x5a\x48\x8d\x24\xcc\x41\x52\xc3"

static void code_has_no_frame_before_its_prologue_and_after_each_epilogue(void **state)
{
    (void)state;
    assert_states(NOP ENTER NOP LEAVE RETURN RETURN_WITH_SURPLUS NOP, OP_V8_ONE_FRAME,
                  "BBBBBFFFFFBBBBBBBBBBBRRRRRRBF");
    /* This code replaces a running function's, whose frame it takes over. */
    assert_states(NOP LEAVE "\xc3" NOP, OP_V8_ONE_FRAME, "FFFFFBF");
    assert_states(NOP "\xc3" ENTER "\x6a\x22" LEAVE "\xc3" NOP, OP_V8_FRAME_ON_DEMAND,
                  "BBBBBBMMMMMMBM");
    assert_states(ENTER "\x56\x57", OP_V8_FRAME_ON_DEMAND, "BBBBUU");
    assert_states("\xbb....\x49\xbc........\xe8...." NOP, OP_V8_FRAME_BY_CALL,
                  "BBBBBBBBBBBBBBBBBBBBF");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_tier_gives_its_functions_lines_and_inlined_calls),
        cmocka_unit_test(the_remains_of_a_dead_function_give_no_name),
        cmocka_unit_test(code_has_no_frame_before_its_prologue_and_after_each_epilogue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
