#include "tests/unit/unit.h"

#include "daemon/model/batch.h"

#define PICK(seed, choices) (choices)[test_random(seed) % OP_COUNT_OF(choices)]

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static void assert_is(const struct op_live_range *range, const struct op_range_op *op)
{
    struct op_range_label label = op_live_range_label(range);
    assert_string_equal(label.name, or_empty(op->label.name));
    assert_string_equal(label.image, or_empty(op->label.image));
    assert_string_equal(label.file, or_empty(op->label.file));
    assert_int_equal(label.line, op->label.line);
    assert_int_equal(label.flags, op->label.flags);
    assert_int_equal(op_live_range_scope(range), op->scope);
    const uint64_t inside[] = {op->start, op->start + (op->end - op->start) / 2, op->end - 1};
    for (size_t i = 0; i < OP_COUNT_OF(inside); i++) {
        struct op_range_extent extent = op_live_range_extent(range, inside[i]);
        assert_int_equal(extent.origin, op->start);
        assert_int_equal(extent.size, op->end - op->start);
    }
    const struct op_kept_details *kept = op_live_range_details(range);
    assert_int_equal(kept ? op_details_size(&kept->details) : 0, op->details.code.size);
    if (kept)
        assert_memory_equal(kept->details.code.data, op->details.code.data, op->details.code.size);
}

static void any_mix_of_parts_reads_back_and_returns_its_quota(void **state)
{
    (void)state;
    char long_text[600] = "";
    memset(long_text, 'x', sizeof long_text - 1);
    const char *texts[] = {NULL, "", "f", OP_JIT_IMAGE, long_text};
    const uint64_t starts[] = {0, 0xffff, 0x7f00fffffff0, 0xffffffc000000000};
    const uint64_t sizes[] = {1, 200, 0xffff, 0x10000, 0x10001, OP_RANGE_SIZE_LIMIT + 1};
    const uint32_t numbers[] = {0, 1000, UINT32_MAX};
    struct op_range_usage usage;
    op_range_usage_init(&usage, 1 << 20);
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        struct op_range_op op = {.scope = test_random(&seed) % 3, .start = PICK(&seed, starts)};
        op.end = op.start + PICK(&seed, sizes);
        op.label.name = PICK(&seed, texts);
        op.label.image = PICK(&seed, texts);
        op.label.file = PICK(&seed, texts);
        op.label.line = PICK(&seed, numbers);
        op.label.flags = test_random(&seed) % 4;
        op.details.code = (struct op_bytes){"code", test_random(&seed) % 2 * 4};
        struct op_range_batch *batch = op_range_batch_create();
        assert_non_null(batch);
        batch->author = PICK(&seed, numbers);
        assert_int_equal(op_range_batch_add(batch, &op), 0);
        struct op_range_draft draft = op_range_batch_draft(batch, batch->changes.items);
        struct op_live_range *range = op_live_range_create(&usage, &draft);
        assert_non_null(range);
        assert_int_equal(op_quota_held(&usage.memory, batch->author), op_range_draft_bytes(&draft));
        assert_int_equal(op_live_range_author(range), batch->author);
        op_range_batch_destroy(batch);
        assert_is(range, &op);
        assert_int_equal(usage.announced, op.scope != OP_SCOPE_KERNEL);
        op_shared_release(range);
        assert_int_equal(usage.memory.used + usage.announced, 0);
    }
    op_quota_free(&usage.memory);
}

static void a_perf_maps_range_takes_32_bytes_and_its_name(void **state)
{
    (void)state;
    struct op_range_draft draft = {.extent = {0x7f0000001000, 200},
                                   .label = {.name = "f", .image = OP_JIT_IMAGE}};
    assert_int_equal(op_range_draft_bytes(&draft), 32 + sizeof "f");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_mix_of_parts_reads_back_and_returns_its_quota),
        cmocka_unit_test(a_perf_maps_range_takes_32_bytes_and_its_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
