/* Our short way through BTF finds what libbpf wrote, and what libbpf finds in the kernel's. */
#include "tests/unit/unit.h"

#ifdef HAVE_BPF

#include <bpf/btf.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libkernel/bpf/kernel_fields.h"
#include "libutil/array.h"

/* Searches the BTF, without its last `cut` bytes. */
static int find_in(const struct btf *btf, size_t cut, const struct op_kernel_field *fields,
                   size_t count)
{
    uint32_t size;
    const void *bytes = btf__raw_data(btf, &size);
    int fd = memfd_create("btf", MFD_CLOEXEC);
    assert_int_equal(write(fd, bytes, size - cut), size - cut);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int status = op_kernel_fields_find(path, fields, count);
    close(fd);
    return status;
}

/* A type of each kind comes before the structure that is sought. */
static struct btf *make_btf(void)
{
    struct btf *btf = btf__new_empty();
    int number = btf__add_int(btf, "int", 4, BTF_INT_SIGNED);
    btf__add_ptr(btf, number);
    btf__add_array(btf, number, number, 7);
    btf__add_fwd(btf, "task", BTF_FWD_STRUCT);
    btf__add_union(btf, "task", 4);
    btf__add_field(btf, "id", number, 0, 0);
    btf__add_struct(btf, "task_group", 8);
    btf__add_field(btf, "id", number, 32, 0);
    btf__add_enum(btf, "small", 4);
    btf__add_enum_value(btf, "one", 1);
    btf__add_enum64(btf, "large", 8, false);
    btf__add_enum64_value(btf, "many", UINT64_MAX);
    btf__add_typedef(btf, "alias", btf__add_const(btf, btf__add_volatile(btf, number)));
    btf__add_restrict(btf, btf__add_type_tag(btf, "user", number));
    btf__add_float(btf, "double", 8);
    int prototype = btf__add_func_proto(btf, number);
    btf__add_func_param(btf, "first", number);
    btf__add_decl_tag(btf, "tag", btf__add_func(btf, "run", BTF_FUNC_GLOBAL, prototype), -1);
    int variable = btf__add_var(btf, "level", BTF_VAR_STATIC, number);
    btf__add_datasec(btf, ".data", 4);
    btf__add_datasec_var_info(btf, variable, 0, 4);
    btf__add_struct(btf, "task", 24);
    btf__add_field(btf, "flag", number, 32, 1);
    btf__add_field(btf, "id_of_parent", number, 64, 0);
    assert_int_equal(btf__add_field(btf, "id", number, 128, 0), 0);
    return btf;
}

static void finds_members_after_every_kind_of_type(void **state)
{
    (void)state;
    struct btf *btf = make_btf();
    uint32_t id, flag, size;
    struct op_kernel_field fields[] = {
        {"task", "id", &id}, {"task", "flag", &flag}, {"task", NULL, &size}};
    assert_int_equal(find_in(btf, 0, fields, OP_COUNT_OF(fields)), 0);
    assert_int_equal(id, 16);
    assert_int_equal(flag, 4);
    assert_int_equal(size, 24);
    btf__free(btf);
}

static void fails_for_a_missing_member_or_a_short_file(void **state)
{
    (void)state;
    struct btf *btf = make_btf();
    uint32_t bytes, size;
    assert_int_equal(find_in(btf, 0, &(struct op_kernel_field){"task", "i", &bytes}, 1), -ESRCH);
    struct op_kernel_field last = {"task", "id_of_parent", &bytes};
    btf__raw_data(btf, &size);
    for (size_t cut = 2; cut <= size; cut++)
        assert_true(find_in(btf, cut, &last, 1) < 0);
    assert_int_equal(op_kernel_fields_find("/nonexistent", &last, 1), -ENOENT);
    btf__free(btf);
}

static void agrees_with_libbpf_on_this_kernel(void **state)
{
    (void)state;
    if (access(OP_KERNEL_BTF, R_OK)) {
        print_message("This kernel has no BTF.\n");
        skip();
    }
    struct btf *btf = btf__parse_raw(OP_KERNEL_BTF);
    assert_non_null(btf);
    static const char *const structures[] = {"task_struct", "pid", "upid", "pid_namespace"};
    for (size_t i = 0; i < OP_COUNT_OF(structures); i++) {
        int id = btf__find_by_name_kind(btf, structures[i], BTF_KIND_STRUCT);
        const struct btf_type *type = btf__type_by_id(btf, (uint32_t)id);
        uint32_t index = btf_vlen(type) / 2, offset, size;
        const char *member;
        while (!*(member = btf__name_by_offset(btf, btf_members(type)[index].name_off)))
            index--;
        struct op_kernel_field fields[] = {{structures[i], member, &offset},
                                           {structures[i], NULL, &size}};
        assert_int_equal(op_kernel_fields_find(OP_KERNEL_BTF, fields, OP_COUNT_OF(fields)), 0);
        assert_int_equal(offset, btf_member_bit_offset(type, index) / 8);
        assert_int_equal(size, type->size);
    }
    btf__free(btf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_members_after_every_kind_of_type),
        cmocka_unit_test(fails_for_a_missing_member_or_a_short_file),
        cmocka_unit_test(agrees_with_libbpf_on_this_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

static void agrees_with_libbpf(void **state)
{
    (void)state;
    print_message("This build has no libbpf.\n");
    skip();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_libbpf)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#endif
