/*
 * C++'s operators new and delete. jemalloc's and tcmalloc's do not go through malloc(), so calls
 * are passed on to them and counted here. The C++ runtime's own do, but then every block would seem
 * to come from the operator itself. Those are therefore bypassed until memory runs out, and so are
 * the operators of a runtime that a C program loads later, which the loader does not show to us.
 *
 * Every form takes at most three integer arguments, so one type of function serves for all.
 */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "client/opheap/malloc.h"
#include "client/opheap/sampler.h"
#include "libutil/array.h"

/* clang-format off */
#define PLAIN_NEW(X) \
    X(_Znwm) X(_ZnwmRKSt9nothrow_t) \
    X(_Znam) X(_ZnamRKSt9nothrow_t)
#define ALIGNED_NEW(X) \
    X(_ZnwmSt11align_val_t) X(_ZnwmSt11align_val_tRKSt9nothrow_t) \
    X(_ZnamSt11align_val_t) X(_ZnamSt11align_val_tRKSt9nothrow_t)
#define DELETE(X) \
    X(_ZdlPv) X(_ZdlPvm) X(_ZdlPvRKSt9nothrow_t) \
    X(_ZdaPv) X(_ZdaPvm) X(_ZdaPvRKSt9nothrow_t) \
    X(_ZdlPvSt11align_val_t) X(_ZdlPvmSt11align_val_t) X(_ZdlPvSt11align_val_tRKSt9nothrow_t) \
    X(_ZdaPvSt11align_val_t) X(_ZdaPvmSt11align_val_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t)
#define FORMS(X) PLAIN_NEW(X) ALIGNED_NEW(X) DELETE(X)

#define ENUMERATE(symbol) FORM##symbol,
#define NAME(symbol) #symbol,
enum form { FORMS(ENUMERATE) FORM_COUNT };
static const char *const names[] = {FORMS(NAME)};
/* clang-format on */

typedef void *new_function(size_t size, uintptr_t second, uintptr_t third);
typedef void delete_function(void *block, uintptr_t second, uintptr_t third);

static void *targets[FORM_COUNT];
static bool is_bypassed[FORM_COUNT];

static void *allocate_aligned(size_t size, size_t alignment)
{
    void *block;
    return op_heap_allocator()->posix_memalign(&block, OP_MAX(alignment, sizeof block), size)
               ? NULL
               : block;
}

/* Returns whether the program would get every form from the C++ runtime. */
static bool are_all_standard(void *const next[FORM_COUNT])
{
    Dl_info module;
    if (!dladdr(next[FORM_Znwm], &module) ||
        !(strstr(module.dli_fname, "libstdc++.so") || strstr(module.dli_fname, "libc++")))
        return false;
    void *runtime = dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    bool are_standard = runtime;
    for (size_t i = 0; are_standard && i < FORM_COUNT; i++)
        are_standard =
            !op_heap_is_replaced(names[i]) && (!next[i] || dlsym(runtime, names[i]) == next[i]);
    if (runtime)
        dlclose(runtime);
    return are_standard;
}

__attribute__((constructor, noinline)) static void find_targets(void)
{
    if (targets[FORM_COUNT - 1])
        return;
    int saved = errno;
    const struct op_allocator *allocator = op_heap_allocator();
    void *next[FORM_COUNT];
    for (size_t i = 0; i < FORM_COUNT; i++)
        next[i] = i == FORM_Znwm || next[FORM_Znwm] ? op_heap_find_next(names[i]) : NULL;
    bool are_standard = next[FORM_Znwm] && are_all_standard(next);
    for (size_t i = 0; i < FORM_COUNT; i++) {
        is_bypassed[i] = are_standard || !next[i];
        targets[i] = !is_bypassed[i]                 ? next[i]
                     : i >= FORM_ZdlPv               ? (void *)allocator->free
                     : i >= FORM_ZnwmSt11align_val_t ? (void *)allocate_aligned
                                                     : (void *)allocator->malloc;
    }
    errno = saved;
}

static inline void *target(enum form form)
{
    if (!OP_LIKELY(targets[form]))
        find_targets();
    return targets[form];
}

/* Finds the runtime's operator, which knows the program's new-handler and how to throw. */
__attribute__((noinline)) static new_function *find_bypassed(enum form form, uintptr_t caller)
{
    Dl_info module;
    const char *const places[] = {dladdr((void *)caller, &module) ? module.dli_fname : NULL,
                                  "libstdc++.so.6", "libc++.so.1"};
    void *found = op_heap_find_next(names[form]);
    for (size_t i = 0; !found && i < OP_COUNT_OF(places); i++) {
        void *library = places[i] ? dlopen(places[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!library)
            continue;
        found = dlsym(library, names[form]);
        if (found == dlsym(RTLD_DEFAULT, names[form])) /* The main program's search finds ours. */
            found = NULL;
        dlclose(library);
    }
    if (!found)
        abort();
    return found;
}

static inline void *new_block(enum form form, size_t size, uintptr_t second, uintptr_t third,
                              uintptr_t caller)
{
    new_function *allocate = target(form);
    uint64_t countdown = op_heap_countdown;
    void *block = allocate(size, second, third);
    if (!OP_LIKELY(block) && is_bypassed[form])
        return find_bypassed(form, caller)(size, second, third);
    bool is_counted = op_heap_countdown != countdown || op_heap_count_quickly(size);
    return is_counted ? block : op_heap_count(block, size, caller);
}

__attribute__((noinline)) static void delete_slowly(void *block, uintptr_t second, uintptr_t third,
                                                    enum form form)
{
    op_heap_forget(block);
    ((delete_function *)target(form))(block, second, third);
}

#define DEFINE_NEW(symbol)                                                                         \
    OP_EXPORTED new_function operator##symbol __asm__(#symbol);                                    \
    void *operator##symbol(size_t size, uintptr_t second, uintptr_t third)                         \
    {                                                                                              \
        return new_block(FORM##symbol, size, second, third, OP_CALLER);                            \
    }

#define DEFINE_DELETE(symbol)                                                                      \
    OP_EXPORTED delete_function operator##symbol __asm__(#symbol);                                 \
    void operator##symbol(void *block, uintptr_t second, uintptr_t third)                          \
    {                                                                                              \
        delete_function *release = targets[FORM##symbol];                                          \
        if (OP_LIKELY(release) && !op_heap_may_know(block))                                        \
            release(block, second, third);                                                         \
        else                                                                                       \
            delete_slowly(block, second, third, FORM##symbol);                                     \
    }

PLAIN_NEW(DEFINE_NEW)
ALIGNED_NEW(DEFINE_NEW)
DELETE(DEFINE_DELETE)
