/* libimage's view of the calling process, behind a lock. */
#include "client/opresolve/resolver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include "libimage/elf/demangle.h"
#include "libimage/live/process.h"
#include "libutil/intern.h"

struct opresolve {
    pthread_mutex_t lock;
    struct op_live_process *process;
    uint64_t loader_changes; /* as of the last look at the memory map */
};

static int read_loader_changes(struct dl_phdr_info *info, size_t size, void *changes)
{
    (void)size;
    *(uint64_t *)changes = info->dlpi_adds + info->dlpi_subs;
    return 1;
}

/* How often a library was loaded or unloaded. Far cheaper to ask than /proc. */
static uint64_t count_loader_changes(void)
{
    uint64_t changes = 0;
    dl_iterate_phdr(read_loader_changes, &changes);
    return changes;
}

int opresolve_open(struct opresolve **resolver)
{
    if (!resolver)
        return -EINVAL;
    struct opresolve *opened = *resolver = malloc(sizeof *opened);
    if (!opened)
        return -ENOMEM;
    *opened = (struct opresolve){PTHREAD_MUTEX_INITIALIZER, NULL, count_loader_changes()};
    int status = op_process_open(0, NULL, &opened->process, NULL);
    if (status) {
        free(opened);
        *resolver = NULL;
    }
    return status;
}

void opresolve_close(struct opresolve *resolver)
{
    if (!resolver)
        return;
    op_process_close(resolver->process);
    pthread_mutex_destroy(&resolver->lock);
    free(resolver);
}

/* Takes the lock, blocks cancellation and refreshes the modules. Call leave() even if it fails. */
static int enter(struct opresolve *resolver, int *cancel_state)
{
    /* This takes the loader's lock, which must come before ours, since a caller may hold it. */
    uint64_t changes = count_loader_changes();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, cancel_state);
    pthread_mutex_lock(&resolver->lock);
    int status =
        changes == resolver->loader_changes ? 0 : op_process_refresh(resolver->process, NULL);
    if (status < 0)
        return status;
    resolver->loader_changes = changes;
    return 0;
}

static void leave(struct opresolve *resolver, int cancel_state)
{
    pthread_mutex_unlock(&resolver->lock);
    pthread_setcancelstate(cancel_state, NULL);
}

struct snapshot {
    OP_ARRAY(struct opresolve_module) modules;
    struct op_intern strings;
};

static int take_snapshot(const struct op_live_process *process, struct snapshot *snapshot)
{
    const struct op_loaded_module *module;
    for (size_t i = 0; (module = op_process_module(process, i)); i++) {
        struct opresolve_module *copy = OP_ARRAY_PUSH(&snapshot->modules);
        if (!copy)
            return -ENOMEM;
        *copy = (struct opresolve_module){
            .path = op_intern_string(&snapshot->strings, module->path),
            .build_id =
                module->build_id ? op_intern_string(&snapshot->strings, module->build_id) : NULL,
            .bias = module->bias,
            .start = module->start,
            .end = module->end,
            .flags = (module->is_program ? OPRESOLVE_MODULE_PROGRAM : 0) |
                     (module->is_vdso ? OPRESOLVE_MODULE_VDSO : 0),
        };
        if (!copy->path || (module->build_id && !copy->build_id))
            return -ENOMEM;
    }
    return 0;
}

int opresolve_modules(struct opresolve *resolver,
                      int (*visit)(const struct opresolve_module *module, void *context),
                      void *context)
{
    if (!resolver || !visit)
        return -EINVAL;
    struct snapshot snapshot = {0};
    int cancel_state;
    int status = enter(resolver, &cancel_state) ?: take_snapshot(resolver->process, &snapshot);
    leave(resolver, cancel_state);
    for (size_t i = 0; !status && i < snapshot.modules.count; i++)
        status = visit(&snapshot.modules.items[i], context);
    OP_ARRAY_FREE(&snapshot.modules);
    op_intern_free(&snapshot.strings);
    return status;
}

/* An ifunc's symbol is the code that chooses among its variants. The loader knows the choice. */
static int ask_loader(const char *path, const char *name, void **address)
{
    void *library = dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return -ENOENT;
    *address = dlsym(library, name);
    dlclose(library);
    return *address ? 0 : -ENOENT;
}

/* For an ifunc, this sets `*ifunc_owner` in place of the address. The caller frees it. */
static int find_symbol(struct op_live_process *process, const char *library, const char *name,
                       void **address, char **ifunc_owner)
{
    struct op_loaded_module *module = op_process_module(process, 0);
    if (library && !*library && module && module->is_program)
        library = module->path;
    struct op_elf_symbol symbol;
    int status = op_process_find_symbol(process, library, name, &module, &symbol);
    if (status)
        return status;
    if (!symbol.indirect) {
        *address = (void *)(uintptr_t)symbol.address;
        return 0;
    }
    *ifunc_owner = strdup(module->is_program ? "" : module->path);
    return *ifunc_owner ? 0 : -ENOMEM;
}

int opresolve_symbol(struct opresolve *resolver, const char *library, const char *name,
                     void **address)
{
    if (!resolver || !name || !address)
        return -EINVAL;
    *address = NULL;
    char *ifunc_owner = NULL;
    int cancel_state;
    int status = enter(resolver, &cancel_state)
                     ?: find_symbol(resolver->process, library, name, address, &ifunc_owner);
    leave(resolver, cancel_state);
    if (ifunc_owner)
        status = ask_loader(ifunc_owner, name, address);
    free(ifunc_owner);
    return status;
}

/* Returns the number of frames. The strings of `*wanted` last while the lock is held. */
static int find_frame(struct op_live_process *process, uintptr_t address, int index,
                      struct op_source_frame *wanted)
{
    struct op_loaded_module *module = op_process_module_at(process, address);
    if (!module)
        return -ENOENT;
    struct op_source *source;
    const struct op_source_frame *frames = NULL;
    int count = op_process_source(process, module, &source)
                    ?: op_source_frames(source, address - module->bias, &frames);
    if (count < 0 && count != -ENOENT)
        return count;
    if (index < OPRESOLVE_OUTERMOST || index >= OP_MAX(count, 1))
        return -ERANGE;
    if (count > 0 && frames)
        *wanted = frames[index == OPRESOLVE_OUTERMOST ? count - 1 : index];
    if (!wanted->file)
        *wanted = (struct op_source_frame){.function = wanted->function, .file = module->path};
    return OP_MAX(count, 1);
}

static void copy_text(char *buffer, size_t size, const char *text)
{
    if (!buffer || !size)
        return;
    size_t length = strnlen(text, size - 1);
    for (int left = 3; left && length && ((unsigned char)text[length] & 0xc0) == 0x80; left--)
        length--; /* back to the start of a UTF-8 sequence */
    memcpy(buffer, text, length);
    buffer[length] = 0;
}

static void copy_frame(const struct op_source_frame *frame, char *function, size_t function_size,
                       char *file, size_t file_size, unsigned *line)
{
    char *readable = function ? op_demangle(frame->function, OP_DEMANGLE_NORMAL) : NULL;
    copy_text(function, function_size, readable ?: frame->function ?: "");
    free(readable);
    copy_text(file, file_size, frame->file ?: "");
    if (line)
        *line = frame->line;
}

int opresolve_address(struct opresolve *resolver, const void *address, int frame, char *function,
                      size_t function_size, char *file, size_t file_size, unsigned *line)
{
    struct op_source_frame found = {0};
    if (!resolver) {
        copy_frame(&found, function, function_size, file, file_size, line);
        return -EINVAL;
    }
    int cancel_state;
    int result = enter(resolver, &cancel_state)
                     ?: find_frame(resolver->process, (uintptr_t)address, frame, &found);
    copy_frame(&found, function, function_size, file, file_size, line);
    leave(resolver, cancel_state);
    return result;
}
