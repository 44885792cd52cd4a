/*
 * The daemon's answer against the reader's, on seeded random histories. The history goes into one
 * segment, and a sample of every address into the next. The reader's answer comes from both. The
 * daemon's comes from the second alone, which holds only the live ranges that the daemon found.
 */
#include "tests/unit/collector_script.h"

enum {
    SEEDS = 40,
    OPERATIONS = 150,
    CODE = 0x70000000,
    SLOT = 16,
    SLOTS = 48,
    PROCESSES = 7, /* more than the reader follows forks */
};

static uint32_t below(unsigned short seed[3], uint32_t limit)
{
    return (uint32_t)nrand48(seed) % limit;
}

/*
 * The live ranges keep no trace of a removal, and a fork copies them as they are. An operation is
 * therefore dated back only as far as the last removal, move or fork. For an older one the reader
 * alone has the right answer.
 */
static uint32_t say_history(struct script *script, unsigned short seed[3],
                            char names[OPERATIONS][8])
{
    uint32_t processes = 1;
    say_exec(script, 1, "vm");
    say_mmap(script, 1, CODE, CODE + 2 * SLOTS * SLOT, "//anon");
    uint64_t earliest = script->time + 1;
    for (int i = 0; i < OPERATIONS; i++) {
        uint32_t choice = below(seed, 20), pid = below(seed, processes + 1);
        uint64_t start = CODE + below(seed, SLOTS) * SLOT;
        snprintf(names[i], sizeof names[i], "f%d", i);
        struct op_range_op *op =
            say_range(script, pid, names[i], start, start + (1 + below(seed, 6)) * SLOT);
        if (!pid && below(seed, 2))
            op->scope = OP_SCOPE_KERNEL;
        if (choice < 7) { /* a multiple of the steps' length, so that some times are equal */
            uint64_t back = below(seed, 10) * OP_MILLISECOND;
            op->time = OP_MAX(earliest, op->time - back);
        } else if (choice < 10) {
            op->verb = OP_RANGE_REMOVE;
        } else if (choice < 12) {
            op->verb = OP_RANGE_MOVE;
            op->end = CODE + below(seed, SLOTS) * SLOT;
        } else if (choice == 12 && processes < PROCESSES) {
            say_fork(script, processes, processes + 1, processes + 1);
            processes++;
        }
        if (choice >= 7 && choice <= 12)
            earliest = script->time + 1;
    }
    return processes;
}

static void the_daemon_and_the_reader_give_every_address_the_same_name(void **state)
{
    (void)state;
    uint64_t named = 0, unknown = 0;
    for (unsigned number = 1; number <= SEEDS; number++) {
        unsigned short seed[3] = {1, 2, (unsigned short)number};
        char names[OPERATIONS][8];
        struct script *script = script_create();
        uint32_t processes = say_history(script, seed, names);
        say_reopen(script);
        for (uint32_t i = 0; i < processes * SLOTS; i++)
            say_samples(script, 1 + i / SLOTS, CODE + i % SLOTS * SLOT, 1);
        assert_int_equal(script_play(script), 0);

        struct findings reader = read_profile(script->scratch.path, 0, 0);
        assert_int_equal(unlinkat(script->scratch.folder, op_segment_name(1).text, 0), 0);
        struct findings daemon = read_profile(script->scratch.path, 0, 0);
        assert_int_equal(reader.samples, processes * SLOTS);
        assert_int_equal(daemon.counts.count, reader.counts.count);
        for (size_t i = 0; i < reader.counts.count; i++) {
            const char *expected = leaf_of(&reader, reader.counts.items[i].count.stack)->name;
            const char *found = leaf_of(&daemon, daemon.counts.items[i].count.stack)->name;
            if (strcmp(expected, found) != 0)
                fail_msg("seed %u, sample %zu: the reader has %s, the daemon %s", number, i,
                         expected, found);
        }
        assert_int_equal(script->counters.unknown, samples_in(&reader, 0, "anon"));
        unknown += script->counters.unknown;
        named += samples_in(&reader, 0, "f");
        findings_free(&reader);
        findings_free(&daemon);
        script_destroy(script);
    }
    assert_true(unknown > 100 && named > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_daemon_and_the_reader_give_every_address_the_same_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
