/*
 * Starts the tracer in a process, and keeps up with its loader.
 *
 * A loader tells debuggers of each change to its list of libraries by calling an empty function,
 * and the tracer hooks those calls. Unlike a wrapper of dlopen, the hook runs before the new
 * library's constructors, sees what libc opens for itself, and leaves dlopen its true caller.
 */
#include <fcntl.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "client/optrace/calls.h"
#include "client/optrace/redirect.h"
#include "client/optrace/table_writer.h"

/* From version 2 on, glibc chains one r_debug for each namespace of dlmopen. */
struct name_space {
    struct r_debug debug;
    const struct name_space *next;
};

/* glibc's, for a program without DT_DEBUG, such as a library that can be run. */
#pragma weak _r_debug
/* musl's counterpart. */
extern struct r_debug *_dl_debug_addr __attribute__((weak, visibility("default")));

static const struct name_space *first_name_space;

static const struct name_space *next_name_space(const struct name_space *name_space)
{
    return first_name_space->debug.r_version >= 2 ? name_space->next : NULL;
}

static void add_libraries(const struct name_space *name_space)
{
    for (const struct link_map *map = name_space->debug.r_map; map; map = map->l_next) {
        struct op_trace_module *module = op_module_at((uintptr_t)map->l_ld);
        if (!module && map->l_ld) {
            const char *name = map->l_name ? op_base_name(map->l_name) : "";
            /* musl's loader is its C library, and programs link with it as that. */
            module = op_module_add(map, name_space, op_after(name, "ld-musl-") ? "libc.so" : name,
                                   NULL, 0);
            if (!module)
                op_trace_count_loss(OP_TRACE_LOST_MODULE);
        }
        if (module)
            module->is_listed = true;
    }
}

static void update_modules(void)
{
    struct op_trace_module *module = NULL;
    while ((module = op_module_next(module)))
        module->is_listed = false;
    for (const struct name_space *space = first_name_space; space; space = next_name_space(space))
        add_libraries(space);
    while ((module = op_module_next(module))) {
        if (!module->is_listed)
            op_module_remove(module);
    }
}

static void redirect_new_modules(void)
{
    for (struct op_trace_module *module = NULL; (module = op_module_next(module));) {
        if (!module->is_redirected && !op_redirect_imports(module))
            op_trace_count_loss(OP_TRACE_LOST_MODULE);
        module->is_redirected = true;
    }
}

/* Runs under the loader's lock. */
static void on_loader_event(void)
{
    bool is_consistent = true;
    for (const struct name_space *space = first_name_space; space; space = next_name_space(space))
        is_consistent &= space->debug.r_state == RT_CONSISTENT;
    if (is_consistent) {
        update_modules();
        redirect_new_modules();
    }
    ((void (*)(void))first_name_space->debug.r_brk)();
}

static const struct name_space *find_name_space(const Elf64_Phdr *segments, size_t count)
{
    uintptr_t bias = 0, dynamic = 0;
    for (size_t i = 0; i < count; i++) {
        if (segments[i].p_type == PT_PHDR)
            bias = (uintptr_t)segments - segments[i].p_vaddr;
        else if (segments[i].p_type == PT_DYNAMIC)
            dynamic = segments[i].p_vaddr;
    }
    for (const Elf64_Dyn *entry = (void *)(bias + dynamic); dynamic && entry->d_tag; entry++) {
        if (entry->d_tag == DT_DEBUG)
            return (const void *)entry->d_un.d_ptr;
    }
    return (const void *)&_r_debug;
}

/* After "ld.so PROGRAM", what the kernel tells of the program is true of the loader instead. */
static bool add_program_run_by_loader(char **arguments)
{
    first_name_space = &_dl_debug_addr ? (const void *)_dl_debug_addr : (const void *)&_r_debug;
    if (!first_name_space)
        return false;
    const struct link_map *map = first_name_space->debug.r_map;
    /* musl gives the program's path in the link map, and glibc passes the arguments. */
    const char *path = &_dl_debug_addr ? map->l_name : arguments[0];
    return op_module_add(map, first_name_space, op_base_name(path ?: ""), NULL, 0);
}

static bool add_program(void)
{
    const Elf64_Phdr *segments = (const void *)getauxval(AT_PHDR);
    size_t count = getauxval(AT_PHNUM);
    first_name_space = find_name_space(segments, count);
    char path[OP_TRACE_PAGE] = "";
    OP_SYSCALL(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path - 1);
    return first_name_space && op_module_add(first_name_space->debug.r_map, first_name_space,
                                             op_base_name(path), segments, count);
}

static const char *find_table_path(char **environment)
{
    const char *path = NULL;
    for (; !path && environment && *environment; environment++)
        path = op_after(*environment, OP_TRACE_TABLE_VARIABLE "=");
    return path;
}

/* glibc runs this before its own constructor has set `environ`; musl passes no arguments. */
__attribute__((constructor)) static void attach(int count, char **arguments, char **environment)
{
    (void)count;
    const char *path = find_table_path(environ ? environ : environment);
    if (!path || getauxval(AT_SECURE) || !op_trace_open_table(path))
        return;
    if (!(getauxval(AT_BASE) ? add_program() : add_program_run_by_loader(arguments))) {
        op_trace_count_loss(OP_TRACE_LOST_MODULE);
        return;
    }
    OP_FETCH_ADD(&op_trace_table->header.programs, 1);

    update_modules();
    const struct op_trace_module *loader = op_module_at(first_name_space->debug.r_brk);
    const struct op_trace_module *tracer = op_module_at((uintptr_t)attach);
    for (struct op_trace_module *module = NULL; (module = op_module_next(module));) {
        module->is_initial = true;
        module->is_vdso = op_module_export(module, "__vdso_clock_gettime");
        /* glibc's loader also calls through its PLT, in threads that have no TLS yet. */
        module->is_redirected = module == tracer || module->is_vdso ||
                                (module == loader && !op_module_export(module, "printf"));
    }
    op_trace_find_clock();
    redirect_new_modules();
    if (!loader || !op_redirect_function(loader, first_name_space->debug.r_brk, on_loader_event))
        op_trace_count_loss(OP_TRACE_LOST_LOADER);
}

/* AddressSanitizer refuses a library before it, which might replace malloc. Ours does not. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
