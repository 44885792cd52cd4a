#include "tests/unit/collector_script.h"

#include "libutil/quota.h"

enum {
    CODE = 0x70000000,
    FUNCTION = 0x100
};

static uint64_t take_all(struct op_quota *quota, uint32_t user)
{
    while (op_quota_take(quota, user, 1))
        continue;
    return op_quota_held(quota, user);
}

static void each_greedy_user_leaves_room_for_the_next(void **state)
{
    (void)state;
    struct op_quota quota = {.limit = 1024};
    assert_int_equal(take_all(&quota, 1), 384);
    assert_int_equal(take_all(&quota, 2), 192);
    assert_int_equal(take_all(&quota, 3), 96);
    assert_false(op_quota_admit(&quota, 1, 1));
    op_quota_return(&quota, 1, 384);
    op_quota_return(&quota, 2, 192);
    op_quota_return(&quota, 3, 96);
    assert_int_equal(quota.used + quota.by_user.count, 0);
    assert_int_equal(take_all(&quota, OP_TRUSTED_USER), 1024);
    op_quota_free(&quota);
}

static void no_number_of_users_takes_the_reserve(void **state)
{
    (void)state;
    struct op_quota quota = {.limit = 1024};
    for (uint32_t user = 1; user < 1000; user++)
        take_all(&quota, user);
    assert_in_range(take_all(&quota, OP_TRUSTED_USER), 256, 257);
    op_quota_free(&quota);
}

static void a_debt_is_one_users_and_is_earned_back(void **state)
{
    (void)state;
    struct op_allowance allowance = {.burst = 100, .per_second = 10};
    op_allowance_spend(&allowance, 1, 99, OP_SECOND);
    assert_true(op_allowance_is_left(&allowance, 1, OP_SECOND));
    op_allowance_spend(&allowance, 1, 51, OP_SECOND);
    op_allowance_spend(&allowance, OP_TRUSTED_USER, 1000, OP_SECOND);
    assert_true(op_allowance_is_left(&allowance, 2, OP_SECOND));
    assert_true(op_allowance_is_left(&allowance, OP_TRUSTED_USER, OP_SECOND));
    assert_false(op_allowance_is_left(&allowance, 1, 5 * OP_SECOND));
    assert_true(op_allowance_is_left(&allowance, 1, 7 * OP_SECOND));

    for (uint32_t user = 2; user < 10000; user++)
        op_allowance_spend(&allowance, user, 1, user * OP_SECOND);
    assert_in_range(allowance.paid_until.count, 1, 100);
    op_allowance_free(&allowance);
}

/* Each process is the author of its ranges, under a uid that equals its pid. */
static int drain_as_users(struct op_record_source *source, uint64_t horizon,
                          op_record_handler *handle, void *context)
{
    (void)horizon;
    struct script *script = (struct script *)source;
    for (; script->next < script->steps.count; script->next++) {
        const struct step *step = &script->steps.items[script->next];
        if (step->kind != STEP_RECORD)
            break;
        handle(context, &step->record);
    }
    if (script->next == script->steps.count)
        return 1;
    if (script->steps.items[script->next++].kind == STEP_REOPEN)
        return op_inbox_request(op_collector_inbox(script->collector), OP_REQUEST_REOPEN, NULL,
                                NULL);
    const struct op_range_op *op = &script->steps.items[script->next - 1].op;
    struct op_range_batch *batch = op_range_batch_create();
    assert_non_null(batch);
    assert_int_equal(op_range_batch_add(batch, op), 0);
    batch->author = op->pid;
    return op_inbox_submit(op_collector_inbox(script->collector), batch);
}

static struct script *script_of_two_users(void)
{
    struct script *script = script_create();
    script->source.drain = drain_as_users;
    for (uint32_t pid = 1; pid <= 2; pid++) {
        say_exec(script, pid, "vm");
        say_mmap(script, pid, CODE, CODE + 0x1000000, "//anon");
    }
    return script;
}

static struct op_range_op *say_function(struct script *script, uint32_t pid, const char *name,
                                        uint64_t slot)
{
    return say_range(script, pid, name, CODE + slot * FUNCTION, CODE + (slot + 1) * FUNCTION);
}

static void ranges_past_a_users_share_are_refused_and_anothers_are_not(void **state)
{
    (void)state;
    static char name[4 << 20];
    memset(name, 'x', sizeof name - 1);
    struct script *script = script_of_two_users();
    for (uint64_t slot = 0; slot < 101; slot++)
        say_function(script, slot < 100 ? 1 : 2, name, slot)->on_demand = true;
    assert_int_equal(script_play(script), 0);
    assert_int_equal(script->counters.mappings,
                     95 + 1); /* just under 3/8 of 1 GiB, and the other's */
    assert_int_equal(script->counters.mappings_refused, 5);
    script_destroy(script);
}

/* Gives slots 0 to count - 1 a function with a megabyte of code, and one sample. */
static void say_compiled(struct script *script, uint32_t pid, uint64_t count)
{
    static const char code[1 << 20];
    for (uint64_t slot = 0; slot < count; slot++) {
        say_function(script, pid, "compiled", slot)->details.code =
            (struct op_bytes){code, sizeof code};
        say_samples(script, pid, CODE + slot * FUNCTION, 1);
    }
}

static void code_in_memory_leaves_room_for_names(void **state)
{
    (void)state;
    struct script *script = script_of_two_users();
    say_compiled(script, 1, 400);
    assert_int_equal(script_play(script), 0);
    struct findings found = read_profile(script->scratch.path, 0, 0);
    assert_int_equal(samples_in(&found, 1, "compiled"), 400);
    assert_int_equal(script->counters.mappings_refused, 0);
    findings_free(&found);
    script_destroy(script);
}

static void code_on_disk_leaves_room_for_names(void **state)
{
    (void)state;
    char name[400] = "";
    memset(name, 'x', sizeof name - 1);
    struct script *script = script_of_two_users();
    say_function(script, 1, name, 100);
    say_samples(script, 1, CODE + 100 * FUNCTION, 1);
    say_compiled(script, 1, 70);
    say_reopen(script);
    say_samples(script, 1, CODE + 100 * FUNCTION, 2);
    assert_int_equal(script_play(script), 0);
    struct findings found = read_profile(script->scratch.path, 0, 0);
    assert_int_equal(samples_in(&found, 1, name), 3);
    findings_free(&found);
    script_destroy(script);
}

static void names_of_what_never_becomes_code_do_not_pile_up(void **state)
{
    (void)state;
    struct script *script = script_of_two_users();
    say_function(script, 1, "old", 0);
    for (uint64_t i = 0; i < 50000; i++) {
        uint64_t heap = (i % 2 ? 0x10000000 : 0x90000000) + i * 7919 % 50021 * FUNCTION;
        say_range(script, 1, "bytecode", heap, heap + 8);
        if (i % 5000 == 0) {
            script->time += 3600 * OP_SECOND;
            say_samples(script, 2, CODE, 1);
        }
        if (i == 45100)
            say_range(script, 1, "early", 0x80000000, 0x80000100);
    }
    say_mmap(script, 1, 0x80000000, 0x80001000, "//anon");
    say_reopen(script);
    script->time += 10 * OP_SECOND;
    uint64_t since = WALL + script->time - 2 * OP_SECOND;
    say_samples(script, 1, CODE, 1);
    say_samples(script, 1, 0x80000000, 2);
    assert_int_equal(script_play(script), 0);
    assert_in_range(script->counters.mappings, 2, 17000);
    struct findings found = read_profile(script->scratch.path, since, 0);
    assert_int_equal(samples_in(&found, 1, "old"), 1);
    assert_int_equal(samples_in(&found, 1, "early"), 2);
    findings_free(&found);
    script_destroy(script);
}

static void a_fork_that_has_called_exec_keeps_no_range_of_its_parents(void **state)
{
    (void)state;
    struct script *script = script_of_two_users();
    say_function(script, 1, "inherited", 0);
    say_fork(script, 1, 3, 3);
    say_samples(script, 3, CODE, 2);
    say_exec(script, 3, "tool");
    say_function(script, 1, NULL, 0);
    assert_int_equal(script_play(script), 0);
    assert_int_equal(script->counters.mappings, 0);
    struct findings found = read_profile(script->scratch.path, 0, 0);
    assert_int_equal(samples_in(&found, 3, "inherited"), 2);
    findings_free(&found);
    script_destroy(script);
}

static void use_up_allowance_for_disk(struct script *script, char name[static 8000])
{
    memset(name, 'x', 7999);
    name[7999] = '\0';
    for (int i = 0; i < 9000; i++)
        say_function(script, 1, name, 2);
}

static void a_removal_that_was_not_stored_does_not_end_a_newer_range(void **state)
{
    (void)state;
    char long_name[8000];
    struct script *script = script_of_two_users();
    use_up_allowance_for_disk(script, long_name);
    say_function(script, 1, NULL, 0);
    script->time += 3600 * OP_SECOND;
    uint64_t compiled = script->time;
    say_function(script, 1, "prompt", 1);
    say_samples(script, 1, CODE + 3 * FUNCTION, 1);
    say_function(script, 1, "buffered", 3)->time = compiled;
    say_samples(script, 1, CODE + 3 * FUNCTION, 2);
    assert_int_equal(script_play(script), 0);
    struct findings found = read_profile(script->scratch.path, 0, 0);
    assert_int_equal(samples_in(&found, 1, "buffered"), 3);
    findings_free(&found);
    script_destroy(script);
}

static void past_the_allowance_for_disk_samples_still_get_the_right_names(void **state)
{
    (void)state;
    char long_name[8000];
    struct script *script = script_of_two_users();
    say_function(script, 1, "removed", 0);
    say_function(script, 1, "replaced", 1);
    use_up_allowance_for_disk(script, long_name);
    say_function(script, 1, NULL, 0);
    say_function(script, 1, "new", 1);
    say_samples(script, 1, CODE, 1);
    say_samples(script, 1, CODE + FUNCTION, 2);
    say_samples(script, 1, CODE + 2 * FUNCTION, 3);
    say_samples(script, 1, CODE + 3 * FUNCTION, 4);
    say_function(script, 1, "late", 3);
    say_function(script, 2, long_name, 0);
    say_samples(script, 2, CODE, 5);

    assert_int_equal(script_play(script), 0);
    struct findings found = read_profile(script->scratch.path, 0, 0);
    assert_int_equal(samples_in(&found, 1, "removed") + samples_in(&found, 1, "replaced"), 0);
    assert_int_equal(samples_in(&found, 1, "new"), 2);
    assert_int_equal(samples_in(&found, 1, "late"), 4);
    assert_int_equal(samples_in(&found, 2, long_name), 5);
    long_name[256] = '\0';
    assert_int_equal(samples_in(&found, 1, long_name), 3);
    findings_free(&found);
    script_destroy(script);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_greedy_user_leaves_room_for_the_next),
        cmocka_unit_test(no_number_of_users_takes_the_reserve),
        cmocka_unit_test(a_debt_is_one_users_and_is_earned_back),
        cmocka_unit_test(ranges_past_a_users_share_are_refused_and_anothers_are_not),
        cmocka_unit_test(code_in_memory_leaves_room_for_names),
        cmocka_unit_test(code_on_disk_leaves_room_for_names),
        cmocka_unit_test(names_of_what_never_becomes_code_do_not_pile_up),
        cmocka_unit_test(a_fork_that_has_called_exec_keeps_no_range_of_its_parents),
        cmocka_unit_test(a_removal_that_was_not_stored_does_not_end_a_newer_range),
        cmocka_unit_test(past_the_allowance_for_disk_samples_still_get_the_right_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
