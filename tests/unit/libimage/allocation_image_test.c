/* libimage and the libraries that programs link, when memory runs out. They read this program. */
#include "tests/unit/allocation.h"

#include <sys/mman.h>

#include "client/opagent/opagent.h"
#include "client/opprobe/opprobe.h"
#include "client/opresolve/opresolve.h"
#include "libimage/sdt/pattern.h"
#include "libimage/unwind/compile.h"
#include "libruntime/jitdump/jitdump.h"
#include "libruntime/vmprof/append.h"
#include "tests/unit/kernel_root.h"

/* A symbol as C++ would spell it. */
__attribute__((noinline)) static int example(int value) __asm__("_ZN2vm7exampleEi");
__attribute__((noinline, used)) static int example(int value)
{
    OP_PROBE(allocation, example, value);
    return value;
}

static int print_function(struct op_elf *elf, FILE *result)
{
    struct op_elf_symbol symbol;
    struct op_elf_function function;
    int status = op_elf_find_symbol(elf, "main", &symbol)
                     ?: op_elf_function_at(elf, symbol.address, &function);
    if (!status)
        fprintf(result, "%s ", function.name);
    return status;
}

static int print_probes(struct op_elf *elf, FILE *result)
{
    struct op_sdt_pattern pattern;
    struct op_sdt_notes notes;
    int status = op_sdt_pattern_parse("alloc*:example", &pattern, NULL);
    if (status)
        return status;
    if (!(status = op_sdt_read(elf, "test", NULL, &notes))) {
        for (size_t i = 0; i < notes.sites.count; i++) {
            if (op_sdt_matches(&pattern, &notes.sites.items[i]))
                fprintf(result, "%s", notes.sites.items[i].provider);
        }
        op_sdt_free(&notes);
    }
    op_sdt_pattern_free(&pattern);
    return status;
}

static int read_image(void *context, FILE *result)
{
    const struct op_buffer *known_table = context;
    struct op_buffer table = {0};
    struct op_elf *elf;
    int status = op_elf_open_path("/proc/self/exe", &elf, NULL);
    if (status)
        return status;
    status = print_function(elf, result) ?: print_probes(elf, result);
    if (!(status = status ?: op_unwind_compile(elf, &table, NULL))) {
        assert_int_equal(table.size, known_table->size);
        assert_memory_equal(table.data, known_table->data, table.size);
    }
    op_buffer_free(&table);
    op_elf_close(elf);
    return status;
}

static void an_image_gives_its_names_probes_and_rules_or_an_error(void **state)
{
    (void)state;
    struct op_buffer table = {0};
    struct op_elf *elf;
    assert_int_equal(op_elf_open_path("/proc/self/exe", &elf, NULL), 0);
    assert_int_equal(op_unwind_compile(elf, &table, NULL), 0);
    op_elf_close(elf);
    fail_each_allocation(read_image, &table, "main allocation");
    op_buffer_free(&table);
}

static int print_program(const struct opresolve_module *module, void *result)
{
    if (module->flags & OPRESOLVE_MODULE_PROGRAM)
        fprintf(result, "%s ", basename(module->path));
    return 0;
}

/* A name that cannot be demangled is shown as it is. */
static int print_place(struct opresolve *resolver, const void *address, FILE *result)
{
    char function[64], file[4096];
    unsigned line;
    int frames = opresolve_address(resolver, address, OPRESOLVE_OUTERMOST, function,
                                   sizeof function, file, sizeof file, &line);
    if (frames < 0)
        return frames;
    bool raw = an_allocation_failed() && !strcmp(function, "_ZN2vm7exampleEi");
    fprintf(result, "%s %s", raw ? "vm::example(int)" : function, line ? basename(file) : "");
    return 0;
}

static int resolve(void *context, FILE *result)
{
    (void)context;
    struct opresolve *resolver;
    void *address;
    int status = opresolve_open(&resolver);
    if (status)
        return status;
    /* After an error, the resolver still works. */
    for (int tries = 2; tries--;) {
        rewind(result);
        status = opresolve_modules(resolver, print_program, result)
                     ?: opresolve_symbol(resolver, OPRESOLVE_PROGRAM, "vm::example", &address)
                     ?: print_place(resolver, address, result);
        if (status != -ENOMEM)
            break;
    }
    assert_int_equal(status, 0);
    opresolve_close(resolver);
    return 0;
}

static void a_resolver_gives_the_right_place_or_an_error(void **state)
{
    (void)state;
    fail_each_allocation(resolve, NULL,
                         "allocation_image_test vm::example(int) allocation_image_test.c");
}

static int name_as_f(void *context, uint64_t address, struct op_vmprof_name *name)
{
    (void)context, (void)address;
    *name = (struct op_vmprof_name){"f", "f.c", 1};
    return 0;
}

static int append_names(void *context, FILE *result)
{
    const struct op_buffer *before = context;
    struct op_buffer after = {0};
    int fd = memfd_create("profile", MFD_CLOEXEC);
    assert_int_equal(op_write_all(fd, before->data, before->size), 0);
    int added = op_vmprof_append_symbols(fd, name_as_f, NULL, NULL, NULL);
    allocations_stop_failing();
    lseek(fd, 0, SEEK_SET);
    assert_int_equal(op_read_all(fd, 4096, &after), 0);
    assert_true(added > 0 || after.size == before->size);
    assert_memory_equal(after.data, before->data, before->size - (added > 0));
    fprintf(result, "%d %s", added, op_buffer_text(&after) + before->size + 16 * (added > 0));
    op_buffer_free(&after);
    close(fd);
    return OP_MIN(added, 0);
}

static void a_vmprof_profile_is_completed_or_left_alone(void **state)
{
    (void)state;
    struct op_buffer profile = {0};
    op_buffer_put(&profile, (uint64_t[]){0, 3, 0, 1000, 0}, 40);
    op_buffer_u8(&profile, 1); /* a sample with one native frame */
    op_buffer_put(&profile, (uint64_t[]){1, 1, 0x1001}, 24);
    op_buffer_u8(&profile, 3); /* the trailer */
    fail_each_allocation(append_names, &profile, "1 n:f:1:f.c\3");
    op_buffer_free(&profile);
}

struct announcement {
    char name[16];
    uint32_t line;
    bool unloaded;
};

static void note_operation(void *context, const struct op_range_op *op)
{
    struct announcement *code = context;
    code->unloaded = op->verb == OP_RANGE_REMOVE;
    if (!code->unloaded) {
        snprintf(code->name, sizeof code->name, "%s", op->label.name ?: "");
        code->line = op->label.line;
    }
}

static void refuse_nothing(void *context, const char *reason)
{
    (void)context;
    fail_msg("%s", reason);
}

static struct announcement read_dump(const struct fake_root *folder)
{
    char name[32];
    struct op_buffer dump = {0};
    struct announcement code = {0};
    snprintf(name, sizeof name, "jit-%d.dump", getpid());
    assert_int_equal(op_read_file(folder->fd, name, 1 << 20, &dump), 0);
    struct op_jit_parser *parser = op_jitdump_parser_create();
    struct op_range_sink sink = {&code, note_operation, refuse_nothing, NULL};
    assert_int_equal(parser->feed(parser, dump.data, dump.size, &sink), dump.size);
    parser->destroy(parser);
    op_buffer_free(&dump);
    return code;
}

/* Whatever a call says that it did is in the dump. */
static int announce(void *context, FILE *result)
{
    static const char code[16];
    const uint64_t start = (uintptr_t)code;
    const struct debug_line_info lines[] = {{start + 8, 4, "b.js"}, {start, 3, "a.js"}};
    allocations_may_keep(2, 1); /* the dump, and the tables of what is in it */
    op_agent_t agent = op_open_agent();
    if (!agent || op_write_native_code(agent, "compiled", start, code, sizeof code) ||
        op_write_debug_line_info(agent, code, OP_COUNT_OF(lines), lines) ||
        op_unload_native_code(agent, start) || op_close_agent(agent))
        return -errno;
    allocations_stop_failing();
    struct announcement found = read_dump(context);
    fprintf(result, "%s %u %d", found.name, found.line, found.unloaded);
    return 0;
}

static void an_agent_announces_code_or_says_that_it_did_not(void **state)
{
    setenv("JITDUMPDIR", ((const struct fake_root *)*state)->path, 1);
    fail_each_allocation(announce, *state, "compiled 3 1");
}

int main(void)
{
    unsetenv("DEBUGINFOD_URLS");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_image_gives_its_names_probes_and_rules_or_an_error),
        cmocka_unit_test(a_resolver_gives_the_right_place_or_an_error),
        cmocka_unit_test(a_vmprof_profile_is_completed_or_left_alone),
        FAKE_ROOT_TEST(an_agent_announces_code_or_says_that_it_did_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
