/* kallsyms, the core text and the history of modules, on a stand-in for /proc. */
#include <elf.h>
#include <sys/inotify.h>

#include "daemon/feeds/kernel/kernel.h"
#include "daemon/feeds/kernel/module_watch.h"
#include "libutil/clock.h"
#include "tests/unit/kernel_root.h"

#define CORE                                                                                       \
    "0000000000000000 A fixed_percpu_data\n"                                                       \
    "ffffffff81000000 T _stext\n"                                                                  \
    "ffffffff81000000 t first\n"                                                                   \
    "ffffffff810001f0 t __pfx_sys_last\n"                                                          \
    "ffffffff81000200 t __do_sys_last\n"                                                           \
    "ffffffff81000200 T sys_last\n"                                                                \
    "ffffffff81000100 t middle\n"                                                                  \
    "ffffffff81001000 T _etext\n"                                                                  \
    "ffffffff82000000 D jiffies\n"                                                                 \
    "ffffffff83000000 T start_kernel\n"
#define MD4                                                                                        \
    "ffffffffc0001100 t md4_final\t[md4]\n"                                                        \
    "ffffffffc0001000 t md4_init\t[md4]\n"                                                         \
    "ffffffffc0004000 r md4_table\t[md4]\n"
#define RMD "ffffffffc0001000 t rmd_init\t[rmd]\n"
#define MD4_LOADED "md4 16384 0 - Live 0xffffffffc0001000\n"
#define RMD_LOADED "rmd 16384 1 user, Live 0xffffffffc0001000 (OE)\n"

static const char *name_at(const struct op_kallsyms *table, uint64_t address)
{
    struct op_ksymbol symbol;
    return op_kallsyms_at(table, address, &symbol) ? symbol.name : "?";
}

static struct op_kallsyms *load(const struct fake_root *root, const char *text)
{
    struct op_kallsyms *table;
    fake_root_write(root, "proc/kallsyms", text);
    struct op_kallsyms_options options = {.root = root->fd, .kinds = OP_KSYMBOL_ALL};
    assert_int_equal(op_kallsyms_load(&options, &table), 0);
    return table;
}

static void no_name_reaches_past_its_owner(void **state)
{
    struct op_kallsyms *table = load(*state, CORE MD4 "ffffffffc0100048 t bpf_prog_1\t[bpf]\n"
                                                      "ffffffffc0108048 t bpf_prog_2\t[bpf]\n");
    const struct {
        uint64_t address;
        const char *name;
    } cases[] = {
        {0xffffc90000001000, "?"},         {0xffffffff81000000, "first"},
        {0xffffffff810001ef, "middle"},    {0xffffffff810001f0, "?"},
        {0xffffffff81000fff, "sys_last"},  {0xffffffff81001000, "?"},
        {0xffffffff83000001, "?"},         {0xffffffffc00010ff, "md4_init"},
        {0xffffffffc0001fff, "md4_final"}, {0xffffffffc0002000, "?"},
        {0xffffffffc0004000, "?"},         {0xffffffffc0100050, "bpf_prog_1"},
        {0xffffffffc0104000, "?"},
    };
    for (size_t i = 0; i < OP_COUNT_OF(cases); i++)
        assert_string_equal(name_at(table, cases[i].address), cases[i].name);
    struct op_ksymbol symbol;
    assert_true(op_kallsyms_named(table, "__do_sys_last", &symbol));
    assert_int_equal(symbol.start, 0xffffffff81000200);
    op_kallsyms_keep_core(table);
    assert_string_equal(name_at(table, 0xffffffff81000100), "middle");
    assert_string_equal(name_at(table, 0xffffffffc0001000), "?");
    op_kallsyms_destroy(table);
}

static void keep_line(void *context, const char *line)
{
    op_buffer_printf(context, "%s", line);
}

/* Opens the kernel, and checks what it says, as a notice or an error. */
static struct op_kernel *open_kernel(const struct fake_root *root, struct op_kernel_options options,
                                     const char *message)
{
    struct op_buffer said = {0};
    struct op_kernel *kernel;
    struct op_error error;
    options.root = root->fd;
    options.notices = op_log_create(keep_line, &said);
    if (op_kernel_open(&options, &kernel, &error))
        keep_line(&said, error.text);
    op_log_destroy(options.notices);
    if (message ? !strstr(op_buffer_text(&said), message) : said.size != 0)
        fail_msg("it said: %s", op_buffer_text(&said));
    op_buffer_free(&said);
    return kernel;
}

static const char *function_at(struct op_kernel *kernel, uint64_t address)
{
    struct op_elf_function function;
    assert_non_null(kernel);
    if (op_kernel_function_at(kernel, address, &function))
        return "?";
    assert_true(function.start <= address && address < function.end);
    return function.name;
}

#define LINKED 0xffffffff80000000

/* Its text is as large as CORE's, but is linked elsewhere, and knows that `exact` is short. */
static const char *write_vmlinux(const struct fake_root *root, char *path, size_t size)
{
    struct vmlinux {
        Elf64_Ehdr header;
        Elf64_Phdr segment;
        Elf64_Shdr sections[4];
        Elf64_Sym symbols[4];
        char names[32];
    };
    const uint8_t function = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC);
    const uint8_t label = ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE);
    const struct vmlinux file = {
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = ET_EXEC,
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_phoff = offsetof(struct vmlinux, segment),
                   .e_shoff = offsetof(struct vmlinux, sections),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 1,
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = 4,
                   .e_shstrndx = 3},
        .segment = {PT_LOAD, PF_R | PF_X, 0, LINKED, 0, 0, 0x1000, 0x1000},
        .sections = {{0},
                     {0, SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, LINKED, 0, 0x1000, 0, 0, 1, 0},
                     {0, SHT_SYMTAB, 0, 0, offsetof(struct vmlinux, symbols), 4 * sizeof(Elf64_Sym),
                      3, 1, 8, sizeof(Elf64_Sym)},
                     {0, SHT_STRTAB, 0, 0, offsetof(struct vmlinux, names), 32, 0, 0, 1, 0}},
        .symbols = {{0},
                    {1, label, 0, 1, LINKED, 0},
                    {8, label, 0, 1, LINKED + 0x1000, 0},
                    {15, function, 0, 1, LINKED + 0x100, 0x10}},
        .names = "\0_stext\0_etext\0exact",
    };
    fake_root_put(root, "vmlinux", &file, sizeof file);
    snprintf(path, size, "%s/vmlinux", root->path);
    return path;
}

static void a_vmlinux_follows_the_randomised_text(void **state)
{
    char path[128];
    fake_root_write(*state, "proc/kallsyms", CORE);
    struct op_kernel_options options = {.vmlinux = write_vmlinux(*state, path, sizeof path)};
    for (int with_range = 0; with_range < 2; with_range++) {
        struct op_kernel *kernel = open_kernel(*state, options, with_range ? "ignored" : NULL);
        assert_string_equal(function_at(kernel, 0xffffffff8100010f), "exact");
        assert_string_equal(function_at(kernel, 0xffffffff81000110), "?");
        assert_int_equal(op_kernel_text(kernel)->link_start, LINKED);
        op_kernel_close(kernel);
        options.range_start = LINKED;
        options.range_end = LINKED + 0x1000;
    }
    fake_root_write(*state, "proc/kallsyms", CORE "ffffffff81002000 T _etext\n");
    assert_null(open_kernel(*state, options, "not the running kernel"));
    fake_root_write(*state, "vmlinux", "MZ, as a compressed kernel begins");
    assert_null(open_kernel(*state, options, "uncompressed vmlinux"));
}

static void hidden_addresses_give_a_hint_and_a_way_out(void **state)
{
    char path[128];
    fake_root_write(*state, "proc/kallsyms", "0000000000000000 T _stext\n0000000000000000 t a\n");
    struct op_kernel_options options = {.vmlinux = write_vmlinux(*state, path, sizeof path)};
    assert_null(open_kernel(*state, options, "kptr_restrict"));
    options.range_start = 0xffffffff99000000;
    options.range_end = 0xffffffff99001000;
    struct op_kernel *kernel = open_kernel(*state, options, NULL);
    assert_string_equal(function_at(kernel, 0xffffffff99000100), "exact");
    op_kernel_close(kernel);
    assert_null(open_kernel(*state, (struct op_kernel_options){.no_vmlinux = true}, NULL));
}

static void kallsyms_alone_names_the_text_within_the_range(void **state)
{
    fake_root_write(*state, "proc/kallsyms", CORE);
    struct op_kernel_options options = {.range_start = 0xffffffff81000100, .range_end = UINT64_MAX};
    struct op_kernel *kernel = open_kernel(*state, options, NULL);
    assert_string_equal(function_at(kernel, 0xffffffff81000000), "?");
    assert_string_equal(function_at(kernel, 0xffffffff81000200), "sys_last");
    assert_int_equal(op_kernel_text(kernel)->end, 0xffffffff81001000);
    op_kernel_close(kernel);
}

static void list_op(void *context, const struct op_range_op *op)
{
    op_buffer_printf(context, "%c%s:%s %lx-%lx @%lu%s;", op->verb == OP_RANGE_ADD ? '+' : '-',
                     op->label.image ? op->label.image : "", op->label.name ? op->label.name : "",
                     op->start & 0xffff, op->end & 0xffff, op->time, op->on_demand ? " old" : "");
}

/* Polls at `time`, reads `kallsyms` unless it is NULL, and checks what comes out. */
static void step(const struct fake_root *root, struct op_module_history *history, uint64_t time,
                 const char *modules, const char *kallsyms, const char *expected)
{
    struct op_module_list list = {0};
    struct op_buffer ops = {0};
    fake_root_write(root, "proc/modules", modules);
    assert_int_equal(op_modules_read(root->fd, &list), 0);
    assert_int_equal(op_module_history_update(history, &list, time), 0);
    struct op_kallsyms *names = kallsyms ? load(root, kallsyms) : NULL;
    op_module_history_emit(history, names, SIZE_MAX, &(struct op_range_sink){&ops, .put = list_op});
    assert_string_equal(op_buffer_text(&ops), expected);
    op_kallsyms_destroy(names);
    op_buffer_free(&ops);
    OP_ARRAY_FREE(&list);
}

static void modules_in_turn_at_one_address_keep_their_times(void **state)
{
    struct op_module_history history = {0};
    step(*state, &history, 10, MD4_LOADED, CORE MD4,
         "+md4: 1000-2000 @0 old;+md4:md4_init 1000-1100 @0 old;+md4:md4_final 1100-2000 @0 old;");
    step(*state, &history, 20, MD4_LOADED, NULL, "");
    assert_false(op_module_history_needs_names(&history));
    step(*state, &history, 30, "", NULL, "-: 1000-2000 @30;");
    step(*state, &history, 40, RMD_LOADED, NULL, "");
    step(*state, &history, 50, RMD_LOADED, CORE RMD,
         "+rmd: 1000-2000 @30;+rmd:rmd_init 1000-2000 @30;");
    op_module_history_free(&history);
}

static void the_time_of_an_unseen_swap_belongs_to_neither(void **state)
{
    struct op_module_history history = {0};
    step(*state, &history, 10, "", NULL, "");
    step(*state, &history, 20, MD4_LOADED, NULL, "");
    step(*state, &history, 30, RMD_LOADED, CORE RMD,
         "+md4: 1000-2000 @10;-: 1000-2000 @21;+rmd: 1000-2000 @30;+rmd:rmd_init 1000-2000 @30;");
    step(*state, &history, 60 * OP_SECOND, "", NULL, "-: 1000-2000 @31;");
    op_module_history_free(&history);
}

static void a_module_is_named_anew_after_its_init(void **state)
{
    struct op_module_history history = {0};
    step(*state, &history, 10, "", NULL, "");
    step(*state, &history, 20, "rmd 16384 1 - Loading 0xffffffffc0001000\n",
         CORE RMD "ffffffffc0020000 t rmd_setup\t[rmd]\n",
         "+rmd: 1000-5000 @10;+rmd:rmd_init 1000-5000 @10;");
    step(*state, &history, 30, RMD_LOADED, CORE RMD,
         "-: 1000-5000 @20;+rmd: 1000-2000 @20;+rmd:rmd_init 1000-2000 @20;");
    op_module_history_free(&history);
}

static void do_nothing(void *context)
{
    (void)context;
}

static void only_a_new_module_costs_a_read_of_kallsyms(void **state)
{
    const struct fake_root *root = *state;
    char path[128], events[4096];
    fake_root_write(root, "proc/kallsyms", CORE RMD);
    fake_root_write(root, "proc/modules", "");
    snprintf(path, sizeof path, "%s/proc/kallsyms", root->path);
    int reads = inotify_init1(IN_NONBLOCK);
    assert_true(inotify_add_watch(reads, path, IN_OPEN | IN_CLOSE_NOWRITE) >= 0);

    struct op_buffer ops = {0};
    struct op_module_history history = {0};
    struct op_module_watch *watch;
    struct op_range_sink sink = {&ops, .put = list_op, .flush = do_nothing};
    assert_int_equal(op_module_watch_start(root->fd, &history, &sink, &watch), 0);
    for (int i = 0; i < 200; i++) {
        if (i == 100)
            fake_root_write(root, "proc/modules", RMD_LOADED);
        op_module_watch_hint(watch);
        op_module_watch_catch_up(watch);
    }
    op_module_watch_stop(watch);
    assert_non_null(strstr(op_buffer_text(&ops), "+rmd:rmd_init"));
    assert_int_equal(read(reads, events, sizeof events), 2 * sizeof(struct inotify_event));
    close(reads);
    op_buffer_free(&ops);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FAKE_ROOT_TEST(no_name_reaches_past_its_owner),
        FAKE_ROOT_TEST(a_vmlinux_follows_the_randomised_text),
        FAKE_ROOT_TEST(hidden_addresses_give_a_hint_and_a_way_out),
        FAKE_ROOT_TEST(kallsyms_alone_names_the_text_within_the_range),
        FAKE_ROOT_TEST(modules_in_turn_at_one_address_keep_their_times),
        FAKE_ROOT_TEST(the_time_of_an_unseen_swap_belongs_to_neither),
        FAKE_ROOT_TEST(a_module_is_named_anew_after_its_init),
        FAKE_ROOT_TEST(only_a_new_module_costs_a_read_of_kallsyms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
