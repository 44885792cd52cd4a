#include "libsession/write/stack_table.h"

#include "tests/unit/unit.h"

#include "libutil/table.h"

enum {
    DEPTH = 12
};

/* The model is an exact table from (caller and mapping, address) to the stack. */
static void whole_paths_and_single_frames_find_the_stacks_of_a_tree(void **state)
{
    (void)state;
    struct op_stack_table table;
    struct op_table model = {0}, locations = {0};
    assert_int_equal(op_stack_table_init(&table), 0);
    uint64_t seed = 1;
    for (int round = 0; round < 30000; round++) {
        struct op_path_frame path[DEPTH];
        size_t length = 1 + test_random(&seed) % DEPTH;
        for (size_t i = 0; i < length; i++)
            path[i] =
                (struct op_path_frame){.address = test_random(&seed) % (i + 1 < length ? 2 : 300),
                                       .mapping = 1 + test_random(&seed) % 2};
        uint32_t root, found, stack = 0;
        op_stack_table_find_roots(&table, path, 1, &root);
        assert_int_equal(root, op_table_get(&model, path->mapping, path->address));
        op_stack_table_expect(&table, path, length);
        size_t known = op_stack_table_find_path(&table, path, length, &found);
        assert_true(known || !found);

        for (size_t i = 0; i < length; i++) {
            struct op_stack_key key = {path[i].address, path[i].mapping, stack};
            uint64_t place = (uint64_t)stack << 32 | key.mapping;
            stack = (uint32_t)op_table_get(&model, place, key.address);
            assert_int_equal(op_stack_table_find(&table, key), stack);
            assert_int_equal(stack != 0, i < known);
            assert_true(i + 1 != known || stack == found);
            if (stack)
                continue;
            if (!op_table_get(&locations, key.mapping, key.address))
                op_table_put(&locations, key.mapping, key.address, locations.count + 1);
            assert_int_equal(op_stack_table_add(&table, key),
                             op_table_get(&locations, key.mapping, key.address));
            stack = (uint32_t)model.count + 1;
            op_table_put(&model, place, key.address, stack);
        }
    }
    assert_true(model.count > 30000);
    op_table_free(&model);
    op_table_free(&locations);
    op_stack_table_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_paths_and_single_frames_find_the_stacks_of_a_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
