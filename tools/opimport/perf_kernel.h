/* perf.data holds no kernel symbols, so they come from the running kernel if it is the same. */
#ifndef TOOLS_OPIMPORT_PERF_KERNEL_H
#define TOOLS_OPIMPORT_PERF_KERNEL_H

#include "daemon/collector.h"
#include "tools/opimport/perf_file.h"

/* Start with all zeroes. */
struct op_perf_kernel {
    struct op_kernel *running;     /* NULL unless it is the recorded one */
    uint64_t text_start, text_end; /* as recorded */
    uint64_t shift;                /* from the recorded addresses to this boot's */
    bool is_recorded;              /* the file has a mapping of the core */
    bool is_running;               /* it is of this build, whether or not we may read its symbols */
    struct op_range_batch *modules; /* for the caller to submit; or NULL */
    struct op_kallsyms *module_symbols;
    int root;
};

/* Compares the recorded kernel with the running one. `mapping` is the core's, or all zeroes. */
bool op_perf_kernel_is_running(struct op_perf_file *file, const struct op_mmap *mapping);
/* Takes a mapping of the kernel or of a module. Failures are fatal. */
void op_perf_kernel_map(struct op_perf_kernel *kernel, struct op_perf_file *file,
                        const struct op_mmap *mapping);
void op_perf_kernel_free(struct op_perf_kernel *kernel);

static inline uint64_t op_perf_kernel_address(const struct op_perf_kernel *kernel, uint64_t address)
{
    return address >= kernel->text_start && address < kernel->text_end ? address + kernel->shift
                                                                       : address;
}

#endif
