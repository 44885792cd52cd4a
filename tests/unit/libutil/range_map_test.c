#include "tests/unit/unit.h"

#include "libutil/range_map.h"

enum {
    SPACE = 20000,
    COPIES = 4
};

struct value {
    struct op_shared shared;
    int *alive;
    int id;
};

static void destroy_value(struct op_shared *shared)
{
    --*((struct value *)shared)->alive;
    free(shared);
}

static struct value *make_value(int id, int *alive)
{
    struct value *value = malloc(sizeof *value);
    assert_non_null(value);
    *value = (struct value){{1, destroy_value}, alive, id};
    ++*alive;
    return value;
}

/* A map beside the plainest model of it: one id for each address. */
struct pair {
    struct op_range_map map;
    int model[SPACE];
};

static void assert_agree(const struct pair *pair)
{
    struct op_range_entry entry;
    for (uint64_t address = 0; address < SPACE; address++) {
        bool found = op_range_map_find(&pair->map, address, &entry);
        assert_int_equal(found ? ((struct value *)entry.value)->id : 0, pair->model[address]);
    }
    size_t count = 0;
    for (entry.start = UINT64_MAX; op_range_map_last_in(&pair->map, 0, entry.start, &entry);)
        count++;
    assert_int_equal(count, pair->map.count);
}

static void random_changes_and_copies_match_a_naive_model(void **state)
{
    (void)state;
    uint64_t seed = 1;
    int alive = 0;
    struct pair *pairs = calloc(COPIES, sizeof *pairs);
    assert_non_null(pairs);
    for (int step = 1; step <= 200000; step++) {
        struct pair *pair = &pairs[test_random(&seed) % 8 ? 0 : test_random(&seed) % COPIES];
        uint64_t start = test_random(&seed) % SPACE;
        uint64_t size = test_random(&seed) % (test_random(&seed) % 3000 ? 8 : SPACE);
        uint64_t end = start + size < SPACE ? start + size : SPACE;
        struct value *value = test_random(&seed) % 5 ? make_value(step, &alive) : NULL;
        assert_int_equal(op_range_map_put(&pair->map, start, end, value), 0);
        for (uint64_t address = start; address < end; address++)
            pair->model[address] = value ? step : 0;
        op_shared_release(value);
        if (step % 5000 == 0) {
            for (int i = 0; i < COPIES; i++)
                assert_agree(&pairs[i]);
            struct pair *copy = &pairs[1 + test_random(&seed) % (COPIES - 1)];
            op_range_map_free(&copy->map);
            *copy = pairs[0];
            copy->map = op_range_map_copy(&pairs[0].map);
        }
    }
    for (int i = 0; i < COPIES; i++)
        op_range_map_free(&pairs[i].map);
    free(pairs);
    assert_int_equal(alive, 0);
}

static void the_ends_of_the_address_space_work(void **state)
{
    (void)state;
    int alive = 0;
    struct op_range_map map = {0};
    struct op_range_entry entry;
    struct value *value = make_value(1, &alive);
    assert_int_equal(op_range_map_put(&map, 0, UINT64_MAX, value), 0);
    op_shared_release(value);
    assert_true(op_range_map_find(&map, 0, &entry));
    assert_true(op_range_map_find(&map, UINT64_MAX - 1, &entry));
    assert_false(op_range_map_find(&map, UINT64_MAX, &entry));
    assert_int_equal(op_range_map_put(&map, 0, UINT64_MAX, NULL), 0);
    assert_int_equal(map.count, 0);
    assert_int_equal(alive, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_changes_and_copies_match_a_naive_model),
        cmocka_unit_test(the_ends_of_the_address_space_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
