/* When a description may name a sample, and where an interpreter's frames go in a native stack. */
#include "tests/unit/unit.h"

#include <stdio.h>

#include "daemon/sample/source_frames.h"
#include "libutil/clock.h"

#define MS OP_MILLISECOND

static struct op_quota quota = {.limit = 1 << 20};
static const struct op_question question = {.address = 0x1000};

static void put_description(struct op_buffer *out, const char *name, uint64_t trust)
{
    struct op_description_writer writer = {.trust = trust};
    op_description_add_function(&writer, name, "file", 1);
    assert_true(op_description_encode(&writer, out));
    op_description_writer_free(&writer);
}

/* Answers the first open question as the sandbox would. `name` is for OP_ANSWER_DESCRIPTION. */
static void answer_first(struct op_descriptions *known, enum op_inspect_answer kind,
                         const char *name, uint64_t time)
{
    struct op_buffer bytes = {0}, description = {0};
    struct op_questions asked = known->unsent;
    known->unsent = (struct op_questions){0};
    op_buffer_u8(&bytes, (uint8_t)kind);
    if (name) {
        put_description(&description, name, known->have_cookies ? OP_TRUST_FOR_EVER : 0);
        op_buffer_u32(&bytes, (uint32_t)description.size);
        op_buffer_put(&bytes, description.data, description.size);
    }
    op_descriptions_take_answers(known, &asked, op_cursor_over(bytes.data, bytes.size), time);
    op_buffer_free(&bytes);
    op_buffer_free(&description);
}

static void answer(struct op_descriptions *known, enum op_inspect_answer kind, const char *name,
                   uint64_t time)
{
    assert_int_equal(known->unsent.entries.count, 1);
    answer_first(known, kind, name, time);
}

static const char *name_at(struct op_descriptions *known, uint64_t time)
{
    struct op_lookup lookup = {.time = time, .may_wait = true};
    const struct op_description *found = op_descriptions_find(known, &question, NULL, 0, &lookup);
    return lookup.must_wait ? "waits" : found ? found->functions->name : "unknown";
}

static void a_sample_waits_until_its_code_is_confirmed_after_it(void **state)
{
    struct op_descriptions known = {.quota = &quota};
    (void)state;
    assert_string_equal(name_at(&known, 10 * MS), "waits");
    answer(&known, OP_ANSWER_DESCRIPTION, "first", 20 * MS);
    assert_string_equal(name_at(&known, 10 * MS), "first");
    assert_string_equal(name_at(&known, 30 * MS), "waits");
    answer(&known, OP_ANSWER_UNCHANGED, NULL, 40 * MS);
    assert_string_equal(name_at(&known, 30 * MS), "first");
    assert_string_equal(name_at(&known, 50 * MS), "waits");
    answer(&known, OP_ANSWER_DESCRIPTION, "first", 60 * MS);
    assert_string_equal(name_at(&known, 50 * MS), "first");
    op_descriptions_free(&known);
    assert_int_equal(quota.used, 0);
}

static void a_sample_between_two_different_readings_gets_neither_name(void **state)
{
    struct op_descriptions known = {.quota = &quota};
    (void)state;
    name_at(&known, 10 * MS);
    answer(&known, OP_ANSWER_DESCRIPTION, "first", 20 * MS);
    name_at(&known, 30 * MS);
    answer(&known, OP_ANSWER_DESCRIPTION, "second", 40 * MS);
    assert_string_equal(name_at(&known, 30 * MS), "unknown");
    name_at(&known, 50 * MS);
    answer(&known, OP_ANSWER_UNCHANGED, NULL, 60 * MS);
    assert_string_equal(name_at(&known, 50 * MS), "second");

    /* Much later, other code at that address is as new as any. */
    name_at(&known, 9000 * MS);
    answer(&known, OP_ANSWER_DESCRIPTION, "third", 9010 * MS);
    assert_string_equal(name_at(&known, 9000 * MS), "third");
    assert_string_equal(name_at(&known, 50 * MS), "unknown");
    op_descriptions_free(&known);
}

static void after_its_process_has_ended_only_a_recent_reading_names_a_sample(void **state)
{
    struct op_descriptions known = {.quota = &quota};
    (void)state;
    name_at(&known, 10 * MS);
    answer(&known, OP_ANSWER_DESCRIPTION, "first", 20 * MS);
    name_at(&known, 30 * MS);
    answer(&known, OP_ANSWER_UNREADABLE, NULL, 500 * MS);
    assert_string_equal(name_at(&known, 30 * MS), "first");
    assert_string_equal(name_at(&known, 400 * MS), "unknown");
    op_descriptions_free(&known);
}

static void a_cookie_is_asked_about_once_until_it_expires(void **state)
{
    struct op_descriptions known = {.quota = &quota, .have_cookies = true};
    (void)state;
    name_at(&known, 10 * MS);
    name_at(&known, 11 * MS);
    answer(&known, OP_ANSWER_DESCRIPTION, "first", 20 * MS);
    assert_string_equal(name_at(&known, 100 * OP_SECOND), "first");
    op_descriptions_expire(&known, 101 * OP_SECOND);
    assert_int_equal(quota.used, 0);
    assert_string_equal(name_at(&known, 102 * OP_SECOND), "waits");
    op_descriptions_free(&known);
}

static void copies_that_the_sandbox_had_no_time_for_are_sent_again(void **state)
{
    struct op_descriptions known = {.quota = &quota, .have_cookies = true};
    struct op_lookup lookup = {.time = 10 * MS, .may_wait = true};
    (void)state;
    op_descriptions_find(&known, &(struct op_question){.address = 0x2000}, "one", 4, &lookup);
    op_descriptions_find(&known, &(struct op_question){.address = 0x3000}, NULL, 0, &lookup);
    op_descriptions_find(&known, &question, "second", 7, &lookup);
    answer_first(&known, OP_ANSWER_DESCRIPTION, "one", 70 * MS);
    /* A later sample of the function has no copies, and must not ask in their place. */
    assert_string_equal(name_at(&known, 11 * MS), "waits");
    assert_int_equal(known.unsent.bytes.size, sizeof(struct op_inspect_question) + 7);
    assert_memory_equal(known.unsent.bytes.data + sizeof(struct op_inspect_question), "second", 7);
    answer(&known, OP_ANSWER_DESCRIPTION, "second", 80 * MS);
    assert_string_equal(name_at(&known, 10 * MS), "second");
    op_descriptions_free(&known);
}

static void past_its_quota_a_process_gets_no_names_and_does_not_wait(void **state)
{
    struct op_quota none = {0};
    struct op_descriptions known = {.quota = &none};
    (void)state;
    assert_string_equal(name_at(&known, 10 * MS), "unknown");
    assert_true(known.was_short_of_memory);
    op_descriptions_free(&known);
    op_quota_free(&none);
}

/* In the stacks below, a function's address is the letter that is its name. */
static struct op_description *letters[128];

struct op_description *__wrap_op_runtimes_describe(struct op_runtimes *, struct op_followed *,
                                                   const struct op_question *, const void *, size_t,
                                                   struct op_lookup *);
struct op_description *__wrap_op_runtimes_describe(struct op_runtimes *runtimes,
                                                   struct op_followed *followed,
                                                   const struct op_question *asked,
                                                   const void *copies, size_t copies_size,
                                                   struct op_lookup *lookup)
{
    struct op_buffer bytes = {0};
    (void)runtimes, (void)followed, (void)copies, (void)copies_size, (void)lookup;
    put_description(&bytes, (char[]){(char)asked->address, 0}, 0);
    if (!letters[asked->address] && asked->address != '?')
        letters[asked->address] = op_description_decode(bytes.data, bytes.size);
    op_buffer_free(&bytes);
    return letters[asked->address];
}

enum {
    NO_STACK_POINTERS = 1,
    NATIVE_IS_CUT = 2,
    RECORD_IS_CUT = 4,
    OTHER_GENERATION = 8,
    HAS_JIT = 16,
};

/*
 * `native` has a character for each frame, leaf first: L is the loop's code, T generated code and K
 * the kernel. In `record`, a digit ends a call of the loop at an address in that native frame, and
 * | ends one without an address. Marked frames come out in brackets.
 */
static const char *merge(const char *native, const char *record, unsigned flags)
{
    static char text[256];
    struct op_sample_frame frames[16], out[32];
    uint64_t stack_pointers[16];
    size_t count = strlen(native);
    for (size_t i = 0; i < count; i++) {
        frames[i] = (struct op_sample_frame){.address = (uint64_t)native[i],
                                             .kind = native[i] == 'T' ? OP_KIND_GENERATED : 0,
                                             .in_kernel = native[i] == 'K'};
        stack_pointers[i] = flags & NO_STACK_POINTERS || native[i] == 'K' ? 0 : 0x1000 + 0x100 * i;
    }
    struct {
        struct op_walk_header header;
        struct op_walk_entry entries[16];
    } walked = {.header = {flags & OTHER_GENERATION ? 6 : 7,
                           (uint32_t)(strlen(record) * sizeof *walked.entries),
                           flags & RECORD_IS_CUT}};
    for (size_t i = 0; record[i]; i++) {
        bool is_digit = record[i] >= '0' && record[i] <= '9';
        walked.entries[i].type = is_digit || record[i] == '|' ? OP_WALK_LOOP : OP_WALK_FRAME;
        walked.entries[i].address = is_digit ? 0x1080 + 0x100 * (uint64_t)(record[i] - '0')
                                    : record[i] == '|' ? 0
                                                       : (uint64_t)record[i];
    }

    struct op_followed followed = {
        .generation = 7,
        .attachment = {.loops = {{'L', 'L' + 1}},
                       .loop_callees = {{'C', 'C' + 1}},
                       .jit = flags & HAS_JIT ? OP_JIT_CALLED_BY_LOOP : OP_JIT_NONE}};
    struct op_source_search search;
    struct op_source_function unknown = {.name = "?"};
    struct op_merged_stack merged = {.frames = out, .limit = OP_COUNT_OF(out), .unknown = &unknown};
    op_source_search_begin(&search, NULL, &followed, (struct op_lookup){0});
    if (!op_source_merge(
            &search, &(struct op_sample){.interpreted = &walked, .interpreted_size = sizeof walked},
            &(struct op_native_stack){frames, stack_pointers, count, !(flags & NATIVE_IS_CUT)},
            &merged))
        return "dropped";
    char *next = text;
    for (size_t i = 0; i < merged.count; i++) {
        if (op_frame_is_function(&out[i]))
            next += sprintf(next, "%s", out[i].function->name);
        else
            next += sprintf(next, out[i].marks ? "(%c)" : "%c", (char)out[i].address);
    }
    sprintf(next, "%s", merged.is_cut ? "..." : "");
    return text;
}

static void frames_stand_in_place_of_the_native_frame_with_their_stack_address(void **state)
{
    (void)state;
    assert_string_equal(merge("KNLNLNN", "ab2c4", 0), "KNab(L)Nc(L)NN");
    /* That needs no knowledge of the loop's code, and a loop without frames does no harm. */
    assert_string_equal(merge("NXNXNN", "a1b3", 0), "Na(X)Nb(X)NN");
    assert_string_equal(merge("LNLNN", "a2", 0), "LNa(L)NN");
    assert_string_equal(merge("NLXNN", "a2", 0), "Na(L)(X)NN");
    assert_string_equal(merge("LNN", "a?b0", 0), "a?b(L)NN");
}

static void without_stack_addresses_loops_are_paired_in_order(void **state)
{
    (void)state;
    assert_string_equal(merge("NLNLN", "a|b|", 0), "Na(L)Nb(L)N");
    assert_string_equal(merge("LNLNLN", "a|b|", 0), "LNa(L)Nb(L)N");
    assert_string_equal(merge("LNLNLN", "a2b4", NO_STACK_POINTERS), "LNa(L)Nb(L)N");
    assert_string_equal(merge("LNLN", "a|b|c|", NATIVE_IS_CUT), "a(L)Nb(L)Nc");
}

static void a_frame_whose_loop_is_not_called_yet_joins_its_callers(void **state)
{
    (void)state;
    assert_string_equal(merge("NLNLN", "a|b|c|", 0), "Nab(L)Nc(L)N");
}

static void what_the_loop_calls_to_run_a_function_is_hidden_with_it(void **state)
{
    (void)state;
    assert_string_equal(merge("CLNTCLN", "a|b|", HAS_JIT), "a(C)(L)Nb(T)(C)(L)N");
    assert_string_equal(merge("TNTLN", "a|", HAS_JIT), "TNa(T)(L)N");
    assert_string_equal(merge("TLN", "a|", 0), "Ta(L)N");
}

static void frames_beyond_the_native_stack_are_kept(void **state)
{
    (void)state;
    assert_string_equal(merge("NLN", "a1b5c7", NATIVE_IS_CUT), "Na(L)Nbc");
    assert_string_equal(merge("NL", "a1b5", NATIVE_IS_CUT), "Na(L)b");
}

static void a_truncated_record_gets_no_false_callers(void **state)
{
    (void)state;
    assert_string_equal(merge("NLNLNN", "a1bc", RECORD_IS_CUT), "Na(L)Nbc(L)...");
}

static void a_trampoline_does_not_double_its_function(void **state)
{
    (void)state;
    assert_string_equal(merge("TNLTNN", "a2", 0), "TNa(L)(T)NN");
}

static void a_record_from_before_an_exec_is_dropped(void **state)
{
    (void)state;
    assert_string_equal(merge("LNN", "a0", OTHER_GENERATION), "dropped");
}

static void only_kernels_that_are_known_not_to_freeze_get_the_program(void **state)
{
    static const struct {
        const char *release, *version;
        bool is_safe;
    } kernels[] = {{"5.15.0-91-generic", "#101-Ubuntu SMP", false},
                   {"5.14.0-427.el9.x86_64", "#1 SMP", false},
                   {"5.18.19", "#1 SMP", true},
                   {"5.19.0-50-generic", "#50-Ubuntu SMP", false},
                   {"6.1.35", "#1 SMP", false},
                   {"6.1.36", "#1 SMP", true},
                   {"6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", false},
                   {"6.1.0-18-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)", true},
                   {"6.2.0-39-generic", "#40-Ubuntu SMP", false},
                   {"6.3.9", "#1 SMP", false},
                   {"6.3.10", "#1 SMP", true},
                   {"6.4.0", "#1 SMP", true},
                   {"7.0.0", "#1 SMP", true}};
    (void)state;
    for (size_t i = 0; i < OP_COUNT_OF(kernels); i++) {
        struct utsname system;
        struct op_error error = {0};
        snprintf(system.release, sizeof system.release, "%s", kernels[i].release);
        snprintf(system.version, sizeof system.version, "%s", kernels[i].version);
        assert_int_equal(!op_bpf_check_kernel(&system, &error), kernels[i].is_safe);
        assert_true(kernels[i].is_safe || strstr(error.text, kernels[i].release));
    }
}

static void a_list_of_runtimes_may_be_typed_loosely(void **state)
{
    unsigned languages;
    struct op_error error;
    (void)state;
    assert_int_equal(op_parse_languages(" Python, RUBY,", &languages, &error), 0);
    assert_int_equal(languages, 1 << OP_LANGUAGE_PYTHON | 1 << OP_LANGUAGE_RUBY);
    assert_int_equal(op_parse_languages("none", &languages, &error), 0);
    assert_int_equal(languages, 0);
    assert_int_equal(op_parse_languages("", &languages, &error), -EINVAL);
    assert_int_equal(op_parse_languages("java,perl", &languages, &error), -EINVAL);
    assert_non_null(strstr(error.text, "\"perl\""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_waits_until_its_code_is_confirmed_after_it),
        cmocka_unit_test(a_sample_between_two_different_readings_gets_neither_name),
        cmocka_unit_test(after_its_process_has_ended_only_a_recent_reading_names_a_sample),
        cmocka_unit_test(a_cookie_is_asked_about_once_until_it_expires),
        cmocka_unit_test(copies_that_the_sandbox_had_no_time_for_are_sent_again),
        cmocka_unit_test(past_its_quota_a_process_gets_no_names_and_does_not_wait),
        cmocka_unit_test(frames_stand_in_place_of_the_native_frame_with_their_stack_address),
        cmocka_unit_test(without_stack_addresses_loops_are_paired_in_order),
        cmocka_unit_test(a_frame_whose_loop_is_not_called_yet_joins_its_callers),
        cmocka_unit_test(what_the_loop_calls_to_run_a_function_is_hidden_with_it),
        cmocka_unit_test(frames_beyond_the_native_stack_are_kept),
        cmocka_unit_test(a_truncated_record_gets_no_false_callers),
        cmocka_unit_test(a_trampoline_does_not_double_its_function),
        cmocka_unit_test(a_record_from_before_an_exec_is_dropped),
        cmocka_unit_test(only_kernels_that_are_known_not_to_freeze_get_the_program),
        cmocka_unit_test(a_list_of_runtimes_may_be_typed_loosely),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < OP_COUNT_OF(letters); i++)
        free(letters[i]);
    op_quota_free(&quota);
    return failed;
}
