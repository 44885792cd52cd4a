/* The files of /proc and /sys, parts of which any user chooses. */
#include <limits.h>
#include <stdio.h>

#include "libkernel/bpf/kernel_fields.h"
#include "libkernel/perf/cpus.h"
#include "libkernel/symbols/bpf.h"
#include "libkernel/symbols/kallsyms.h"
#include "libkernel/symbols/modules.h"
#include "tests/fuzz/fuzz.h"

/* What this machine has loaded must not change what an input does. */
void __wrap_op_bpf_function_lengths(struct op_table *lengths);
void __wrap_op_bpf_function_lengths(struct op_table *lengths)
{
    op_table_put(lengths, 0xffffffffc0100000, 0, 0x80);
}

/* Functions come in order, never overlap, and are found at both of their ends. */
static void check_symbols(const struct op_kallsyms *table)
{
    struct op_ksymbol symbol, found;
    uint64_t last_end = 0;
    for (size_t position = 0; op_kallsyms_next(table, &position, &symbol); last_end = symbol.end) {
        REQUIRE(last_end <= symbol.start && symbol.start < symbol.end);
        REQUIRE(op_kallsyms_at(table, symbol.start, &found) && found.name == symbol.name);
        REQUIRE(op_kallsyms_at(table, symbol.end - 1, &found) && found.name == symbol.name);
        REQUIRE(op_kallsyms_named(table, symbol.name, &found));
        fuzz_read_string(symbol.module);
    }
}

FUZZ_TARGET(kallsyms)
{
    fuzz_put_file("proc/kallsyms", input);
    struct op_kallsyms *table;
    if (op_kallsyms_load(
            &(struct op_kallsyms_options){.root = fuzz_folder(), .kinds = OP_KSYMBOL_ALL}, &table))
        return;
    check_symbols(table);
    op_kallsyms_keep_core(table);
    check_symbols(table);
    op_kallsyms_destroy(table);
}

#ifdef HAVE_BPF
FUZZ_TARGET(btf)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/btf", fuzz_folder_path());
    fuzz_put_file("btf", input);
    uint32_t offset, size;
    struct op_kernel_field fields[] = {{"task", "id", &offset}, {"task", NULL, &size}};
    REQUIRE(op_kernel_fields_find(path, fields, OP_COUNT_OF(fields)) ||
            (offset != UINT32_MAX && size != UINT32_MAX));
}
#endif

static void read_mapping(void *context, const struct op_mmap *mapping)
{
    (void)context;
    fuzz_read_string(mapping->path);
}

/* The first line is the path of the file, and the rest its content. */
FUZZ_TARGET(proc)
{
    char *path = fuzz_string(fuzz_take_until(&input, "\n"));
    int root = fuzz_folder();
    if (!strcmp(path, "proc/7/maps")) {
        fuzz_put_file(path, input);
        op_proc_maps(root, 7, read_mapping, NULL);
    } else if (!strcmp(path, "proc/7/stat")) {
        struct op_proc_stat stat;
        fuzz_put_file(path, input);
        REQUIRE(op_proc_stat(root, 7, 0, &stat) || memchr(stat.command, 0, sizeof stat.command));
    } else if (!strcmp(path, "proc/7/status")) {
        fuzz_put_file(path, input);
        op_proc_owner(root, 7, &(struct op_proc_owner){0});
    } else if (!strcmp(path, "proc/7/cgroup")) {
        struct op_buffer cgroup = {0};
        fuzz_put_file(path, input);
        op_proc_cgroup(root, 7, &cgroup);
        op_buffer_free(&cgroup);
    } else if (!strcmp(path, "proc/modules")) {
        struct op_module_list modules = {0};
        fuzz_put_file(path, input);
        op_modules_read(root, &modules);
        OP_ARRAY_FREE(&modules);
    } else if (!strcmp(path, "proc/cpuinfo")) {
        char model[32];
        fuzz_put_file(path, input);
        op_cpu_mhz(root);
        op_cpu_model(root, model, sizeof model);
    } else if (!strcmp(path, "sys/devices/system/cpu/online")) {
        struct op_id_list cpus = {0};
        fuzz_put_file(path, input);
        op_cpus_online(root, &cpus);
        OP_ARRAY_FREE(&cpus);
    }
    free(path);
}
