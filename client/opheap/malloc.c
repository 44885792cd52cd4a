/*
 * The C allocation functions. Each passes its call on to the next definition, so the program keeps
 * its allocator. An allocator's own extensions, such as mallocx(), are not defined here, because
 * programs look for them to find out which allocator they have.
 */
#include "client/opheap/malloc.h"

#include <dlfcn.h>
#include <errno.h>

#include "client/opheap/sampler.h"

#define FUNCTIONS(X)                                                                               \
    X(void *, malloc, size_t size)                                                                 \
    X(void, free, void *block)                                                                     \
    X(void *, calloc, size_t count, size_t size)                                                   \
    X(void *, realloc, void *block, size_t size)                                                   \
    X(void *, reallocarray, void *block, size_t count, size_t size)                                \
    X(int, posix_memalign, void **block, size_t alignment, size_t size)                            \
    X(void *, aligned_alloc, size_t alignment, size_t size)                                        \
    X(void *, memalign, size_t alignment, size_t size)                                             \
    X(void *, valloc, size_t size)                                                                 \
    X(void *, pvalloc, size_t size)

#define DECLARE(type, name, ...) OP_EXPORTED type name(__VA_ARGS__);
#define MEMBER(type, name, ...) type (*(name))(__VA_ARGS__);
#define FIND(type, name, ...) next.name = op_heap_find_next(#name);

FUNCTIONS(DECLARE)
OP_EXPORTED void free_sized(void *block, size_t size);
OP_EXPORTED void free_aligned_sized(void *block, size_t alignment, size_t size);

static struct {
    FUNCTIONS(MEMBER)
} next;
static struct op_allocator allocator;

/* This is next.free() once we have started, which spares the quick way a test. */
static void free_slowly(void *block);
static void (*free_quickly)(void *block) = free_slowly;

/* The linker defines these, and puts our code between them. */
extern const char elf_header[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char dynamic_section[] __asm__("_DYNAMIC") __attribute__((visibility("hidden")));

bool op_heap_is_replaced(const char *name)
{
    uintptr_t first = (uintptr_t)dlsym(RTLD_DEFAULT, name);
    return first < (uintptr_t)elf_header || first >= (uintptr_t)dynamic_section;
}

void *op_heap_find_next(const char *name)
{
    void *found = dlsym(RTLD_NEXT, name);
    while (!found && dlerror()) /* The second call frees the message. */
        continue;
    return found;
}

static void *find_first(const char *name, void *following)
{
    return op_heap_is_replaced(name) ? dlsym(RTLD_DEFAULT, name) : following;
}

/* Other libraries' constructors may allocate before ours has run. */
__attribute__((constructor, noinline)) static void start(void)
{
    static bool has_begun;
    if (__atomic_exchange_n(&has_begun, true, __ATOMIC_RELAXED))
        return;
    int saved = errno;
    FUNCTIONS(FIND)
    free_quickly = next.free;
    allocator = (struct op_allocator){find_first("malloc", next.malloc),
                                      find_first("posix_memalign", next.posix_memalign),
                                      find_first("free", next.free)};
    op_heap_start_sampler();
    errno = saved;
}

const struct op_allocator *op_heap_allocator(void)
{
    start();
    return &allocator;
}

/* This is false in a call that dlsym() makes while we start, which copes with having no memory. */
#define HAS_NEXT(name) (OP_LIKELY(next.name) || (start(), next.name))

static void *fail(void)
{
    errno = ENOMEM;
    return NULL;
}

/* Yields the result of a call, during which nothing is counted: musl's calloc() calls malloc(). */
#define UNCOUNTED(call)                                                                            \
    ({                                                                                             \
        uint64_t countdown = op_heap_countdown;                                                    \
        op_heap_countdown = UINT64_MAX;                                                            \
        __auto_type result = (call);                                                               \
        op_heap_countdown = countdown;                                                             \
        result;                                                                                    \
    })

static inline void *count_block(void *block, size_t size, uintptr_t caller)
{
    return op_heap_count_quickly(size) ? block : op_heap_count(block, size, caller);
}

#define ALLOCATE(caller, name, size, ...)                                                          \
    (HAS_NEXT(name) ? count_block(UNCOUNTED(next.name(__VA_ARGS__)), size, caller) : fail())

__attribute__((noinline)) static void *malloc_slowly(size_t size, uintptr_t caller)
{
    return ALLOCATE(caller, malloc, size, size);
}

/* A thread's first call is a slow one, so the quick way need not check that we have started. */
void *malloc(size_t size)
{
    return op_heap_count_quickly(size) ? next.malloc(size) : malloc_slowly(size, OP_CALLER);
}

__attribute__((noinline)) static void free_slowly(void *block)
{
    op_heap_forget(block);
    if (HAS_NEXT(free))
        next.free(block);
}

void free(void *block)
{
    if (!op_heap_may_know(block))
        free_quickly(block);
    else
        free_slowly(block);
}

void free_sized(void *block, size_t size)
{
    (void)size;
    op_heap_forget(block);
    op_heap_allocator()->free(block);
}

void free_aligned_sized(void *block, size_t alignment, size_t size)
{
    (void)alignment;
    free_sized(block, size);
}

static size_t product(size_t count, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

void *calloc(size_t count, size_t size)
{
    return ALLOCATE(OP_CALLER, calloc, product(count, size), count, size);
}

static uint32_t set_aside(const void *block)
{
    return op_heap_may_know(block) ? op_heap_set_aside(block) : OP_HEAP_BLOCK_LIMIT;
}

/* A resized block counts as freed, and as allocated anew at its whole size. */
static void *count_resized(uint32_t old_number, void *block, size_t size, uintptr_t caller)
{
    if (old_number != OP_HEAP_BLOCK_LIMIT)
        op_heap_settle(old_number, block || !size);
    return count_block(block, size, caller);
}

void *realloc(void *block, size_t size)
{
    if (!HAS_NEXT(realloc))
        return fail();
    uint32_t number = set_aside(block);
    return count_resized(number, UNCOUNTED(next.realloc(block, size)), size, OP_CALLER);
}

void *reallocarray(void *block, size_t count, size_t size)
{
    if (!HAS_NEXT(reallocarray))
        return fail();
    uint32_t number = set_aside(block);
    return count_resized(number, UNCOUNTED(next.reallocarray(block, count, size)),
                         product(count, size), OP_CALLER);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    if (!HAS_NEXT(posix_memalign))
        return ENOMEM;
    int status = UNCOUNTED(next.posix_memalign(block, alignment, size));
    if (!status)
        count_block(*block, size, OP_CALLER);
    return status;
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return ALLOCATE(OP_CALLER, aligned_alloc, size, alignment, size);
}

void *memalign(size_t alignment, size_t size)
{
    return ALLOCATE(OP_CALLER, memalign, size, alignment, size);
}

void *valloc(size_t size)
{
    return ALLOCATE(OP_CALLER, valloc, size, size);
}

void *pvalloc(size_t size)
{
    return ALLOCATE(OP_CALLER, pvalloc, size, size);
}
