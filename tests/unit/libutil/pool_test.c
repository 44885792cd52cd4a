#include "tests/unit/unit.h"

#include <string.h>

#include "libutil/pool.h"
#include "libutil/range_map.h"

struct counting_pool {
    struct op_pool pool;
    size_t alive;
};

/* The tag has its size, and each of its bytes the low byte of that. */
struct value {
    struct op_pooled pooled;
    uint8_t bytes[];
};

static void check_and_count(struct op_pool *pool, void *finished)
{
    const struct value *value = finished;
    for (size_t i = 0; i < value->pooled.tag - sizeof *value; i++)
        assert_int_equal(value->bytes[i], (uint8_t)value->pooled.tag);
    ((struct counting_pool *)pool)->alive--;
}

static struct value *make_value(struct counting_pool *pool, size_t size)
{
    struct value *value = op_pool_create(&pool->pool, size);
    assert_non_null(value);
    assert_int_equal((uintptr_t)value % OP_POOL_ALIGNMENT, 0);
    value->pooled.tag = (uint16_t)size;
    memset(value->bytes, (uint8_t)size, size - sizeof *value);
    pool->alive++;
    return value;
}

static void values_keep_their_bytes_until_their_last_reference(void **state)
{
    (void)state;
    enum {
        PLACES = 10000
    };
    static struct value *values[PLACES];
    struct counting_pool pool = {.pool.finish = check_and_count};
    uint64_t seed = 1;
    for (int step = 0; step < 50000; step++) {
        struct value *value = step % 4 ? make_value(&pool, sizeof *value + test_random(&seed) % 300)
                                       : op_shared_retain(values[test_random(&seed) % PLACES]);
        struct value **place = &values[test_random(&seed) % PLACES];
        op_shared_release(*place);
        *place = value;
    }
    assert_in_range(pool.alive, PLACES / 2, PLACES);
    /* Freed places were taken again, or there would be more than two slabs' worth of each size. */
    assert_in_range(pool.pool.unused_bytes, 1, OP_POOL_SIZE_CLASSES * 16384);
    for (size_t i = 0; i < PLACES; i++)
        op_shared_release(values[i]);
    assert_int_equal(pool.alive, 0);
    assert_int_equal(pool.pool.unused_bytes, 0);
}

static void sparse_slabs_of_one_size_stop_slabs_of_another(void **state)
{
    (void)state;
    enum {
        SIZE = OP_POOL_SIZE_CLASSES * OP_POOL_ALIGNMENT,
        COUNT = OP_POOL_UNUSED_LIMIT / SIZE / 10 * 11,
        KEPT_EVERY = 30
    };
    static void *values[COUNT];
    struct op_pool pool = {0};
    for (size_t i = 0; i < COUNT; i++)
        assert_non_null(values[i] = op_pool_create(&pool, SIZE));
    for (size_t i = 0; i < COUNT; i++)
        op_shared_release(i % KEPT_EVERY ? values[i] : NULL);
    size_t unused = pool.unused_bytes;
    assert_true(unused >= OP_POOL_UNUSED_LIMIT);
    void *other = op_pool_create(&pool, SIZE / 2), *same = op_pool_create(&pool, SIZE);
    assert_true(other && same);
    assert_int_equal(pool.unused_bytes, unused - SIZE);
    op_shared_release(other);
    op_shared_release(same);
    for (size_t i = 0; i < COUNT; i += KEPT_EVERY)
        op_shared_release(values[i]);
    assert_int_equal(pool.unused_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_keep_their_bytes_until_their_last_reference),
        cmocka_unit_test(sparse_slabs_of_one_size_stop_slabs_of_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
