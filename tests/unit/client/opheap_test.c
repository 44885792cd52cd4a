/*
 * Plays patterns of allocations to libopheap's call sites, with fixed seeds. Each block is as large
 * as a thread's pick, and no time passes unless a test says so.
 */
#include "tests/unit/unit.h"

#include <math.h>

#include "client/opheap/sites.h"

enum {
    BLOCK = 32 << 10,
    BLOCKS = 3052, /* 100 MB */
    RUNS = 100
};

struct program {
    struct op_heap_sites sites;
    uint64_t random;
    uint32_t tick;
    uint64_t reports, allocated, live;
};

struct block {
    struct op_heap_call_site *site;
    uint64_t weight;
    uint32_t scale;
};

static struct block allocate(struct program *program, uint64_t caller, uint64_t depth)
{
    struct block block = {.site = op_heap_find_site(&program->sites, caller, depth, BLOCK)};
    block.weight = op_heap_weigh(&program->sites, block.site, caller, BLOCK, program->tick);
    if (block.weight)
        block.scale = op_heap_note_live(block.site, block.weight);
    program->reports += block.weight != 0;
    program->allocated += block.weight;
    program->live += block.weight;
    return block;
}

static void release(struct program *program, struct block block)
{
    if (block.weight)
        op_heap_note_free(&program->sites, block.site, block.scale);
    program->live -= block.weight;
}

static void churn(struct program *program, uint64_t blocks, uint64_t callers)
{
    for (uint64_t i = 0; i < blocks; i++)
        release(program, allocate(program, 1000 + i % callers, 0));
}

static uint64_t draw_below(struct program *program, uint64_t limit)
{
    return op_heap_below(limit, program->random = op_hash_pair(program->random, 1, 0));
}

/* A pattern returns its estimate of something that is truly 100 MB. */
static void assert_estimates(uint64_t (*pattern)(struct program *program), int least_good_runs)
{
    static struct program program;
    double sum = 0;
    int good_runs = 0;
    for (uint64_t run = 1; run <= RUNS; run++) {
        program = (struct program){.sites.seed = run, .random = run};
        double error = (double)pattern(&program) / ((double)BLOCKS * BLOCK) - 1;
        good_runs += fabs(error) <= 0.1;
        sum += error;
    }
    assert_in_range(good_runs, least_good_runs, RUNS);
    assert_true(fabs(sum / RUNS) < 0.025);
}

static uint64_t leak_one_in(struct program *program, int period)
{
    for (int i = 0; i < period * BLOCKS; i++) {
        struct block block = allocate(program, 1, 0);
        if (i % period)
            release(program, block);
    }
    return program->live;
}

static uint64_t leak_one_in_seven(struct program *program)
{
    return leak_one_in(program, 7);
}

static uint64_t leak_one_in_fifty(struct program *program)
{
    return leak_one_in(program, 50);
}

static uint64_t leak_in_recursion_after_churn(struct program *program)
{
    churn(program, 10 * BLOCKS, 20);
    for (int i = 0; i < BLOCKS; i++)
        allocate(program, 1, draw_below(program, 500));
    return program->live;
}

static uint64_t replace_in_a_cache(struct program *program)
{
    static struct block cache[BLOCKS];
    for (int i = 0; i < 10 * BLOCKS; i++) {
        struct block *entry = &cache[i < BLOCKS ? (uint64_t)i : draw_below(program, BLOCKS)];
        if (i >= BLOCKS)
            release(program, *entry);
        *entry = allocate(program, 1, 0);
    }
    return program->live;
}

/* Each of these sites keeps changing between the shared windows and its own. */
static uint64_t keep_blocks_for_a_while(struct program *program)
{
    struct block recent[100] = {0};
    churn(program, 10 * BLOCKS, 20);
    program->allocated = 0;
    for (int i = 0; i < BLOCKS; i++) {
        release(program, recent[i % 100]);
        recent[i % 100] = allocate(program, 1, draw_below(program, 30));
    }
    return program->allocated;
}

/* The margin allows for chance: the true shares of good runs are from 94% up. */
static void estimates_are_near_and_unbiased(void **state)
{
    (void)state;
    assert_estimates(leak_one_in_seven, 85);
    assert_estimates(leak_one_in_fifty, 85);
    assert_estimates(leak_in_recursion_after_churn, 85);
    assert_estimates(replace_in_a_cache, 85);
    assert_estimates(keep_blocks_for_a_while, 85);
}

static void churn_gets_few_reports_and_a_site_cools_down(void **state)
{
    (void)state;
    static struct program program = {.sites.seed = 1};
    churn(&program, 100 * BLOCKS, 1);
    assert_in_range(program.reports, 800, 1400);

    program.tick += 60;
    program.reports = 0;
    churn(&program, BLOCKS / 10, 1);
    assert_in_range(program.reports, 48, 54);

    program.reports = 0;
    churn(&program, 10 * BLOCKS, 300);
    assert_in_range(program.reports, 600, 1600);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(estimates_are_near_and_unbiased),
        cmocka_unit_test(churn_gets_few_reports_and_a_site_cools_down)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
