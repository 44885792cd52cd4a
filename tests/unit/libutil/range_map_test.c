#include "tests/unit/unit.h"

#include "libutil/old_libc.h"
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

/* A map beside the plainest model of it: one id for each cell of the address space. */
struct pair {
    struct op_range_map map;
    int model[SPACE];
};

/* Where the cells lie. That decides which leaves can be packed. */
struct cells {
    uint64_t base, size;
};

static uint64_t address_of(struct cells cells, uint64_t cell)
{
    return cells.base + cell * cells.size;
}

static int id_at(const struct op_range_map *map, uint64_t address)
{
    struct op_range_entry entry;
    return op_range_map_find(map, address, &entry) ? ((struct value *)entry.value)->id : 0;
}

static void assert_agree(const struct pair *pair, struct cells cells)
{
    for (uint64_t cell = 0; cell < SPACE; cell++) {
        assert_int_equal(id_at(&pair->map, address_of(cells, cell)), pair->model[cell]);
        assert_int_equal(id_at(&pair->map, address_of(cells, cell + 1) - 1), pair->model[cell]);
    }
    size_t count = 0;
    struct op_range_entry entry, first;
    uint64_t lowest = UINT64_MAX;
    for (; op_range_map_last_in(&pair->map, 0, lowest, &entry); count++)
        lowest = entry.start;
    assert_int_equal(count, pair->map.count);
    assert_int_equal(op_range_map_first(&pair->map, &first) ? first.start : UINT64_MAX, lowest);
}

static void compare_with_model(struct cells cells)
{
    uint64_t seed = 1 + cells.size;
    int alive = 0;
    struct pair *pairs = calloc(COPIES, sizeof *pairs);
    assert_non_null(pairs);
    for (int step = 1; step <= 200000; step++) {
        struct pair *pair = &pairs[test_random(&seed) % 8 ? 0 : test_random(&seed) % COPIES];
        uint64_t start = test_random(&seed) % SPACE;
        uint64_t size = test_random(&seed) % (test_random(&seed) % 3000 ? 8 : SPACE);
        uint64_t end = start + size < SPACE ? start + size : SPACE;
        op_range_map_expect(&pair->map, address_of(cells, start));
        bool is_shrinking = step / 20000 % 3 == 2;
        bool adds = (test_random(&seed) % 5 == 0) == is_shrinking;
        struct value *value = adds ? make_value(step, &alive) : NULL;
        assert_int_equal(
            op_range_map_put(&pair->map, address_of(cells, start), address_of(cells, end), value),
            0);
        for (uint64_t cell = start; cell < end; cell++)
            pair->model[cell] = value ? step : 0;
        op_shared_release(value);
        if (step % 10000 == 0) {
            for (int i = 0; i < COPIES; i++)
                assert_agree(&pairs[i], cells);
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

static void random_changes_and_copies_match_a_naive_model(void **state)
{
    (void)state;
    compare_with_model((struct cells){0, 1});
    compare_with_model((struct cells){UINT64_MAX - SPACE, 1});
    compare_with_model(
        (struct cells){0x7f0000000000, 1 << 24}); /* some end at a multiple of 2^32 */
    compare_with_model((struct cells){0x7f0000000000, 9999991});
    compare_with_model((struct cells){0, UINT64_C(1) << 33});
}

static void a_large_map_is_dense_in_any_order_and_after_removals(void **state)
{
    (void)state;
    const uint64_t count = 100003, strides[] = {1, count - 1, 7919};
    int alive = 0;
    struct value *value = make_value(1, &alive);
    for (size_t order = 0; order < sizeof strides / sizeof *strides; order++) {
        struct op_range_map map = {0};
        size_t before = op_heap_in_use();
        for (uint64_t i = 0; i < count; i++) {
            uint64_t start = i * strides[order] % count * 256;
            assert_int_equal(op_range_map_put(&map, start, start + 200, value), 0);
        }
        assert_int_equal(map.count, count);
        assert_true(op_heap_in_use() <= before + 25 * count);
        for (uint64_t i = 0; i < count; i += 50)
            assert_int_equal(op_range_map_put(&map, (i + 1) * 256, (i + 50) * 256, NULL), 0);
        assert_int_equal(map.count, count / 50 + 1);
        assert_true(op_heap_in_use() <= before + 64 * map.count);
        op_range_map_free(&map);
    }
    op_shared_release(value);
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
        cmocka_unit_test(a_large_map_is_dense_in_any_order_and_after_removals),
        cmocka_unit_test(the_ends_of_the_address_space_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
