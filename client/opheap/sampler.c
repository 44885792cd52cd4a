/*
 * The bytes that are allocated form a line, which is cut into windows. Each window has one point at
 * a random place, and a block that covers a point stands for the whole window. Every byte is then
 * counted once on average, whatever the program's pattern and however the windows change. The error
 * is never larger than with exponential intervals, and far smaller where one site fills the line.
 *
 * This is done twice. Each thread has a line with short windows, whose points cost nanoseconds. The
 * blocks that it picks go onto a line for their call site, whose points are reported and cost
 * microseconds. A site's windows grow while it is reported often, so a hot loop stays cheap without
 * making a quiet leak beside it less exact.
 */
#include "client/opheap/sampler.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libutil/table.h"

#define THREAD_WINDOW (UINT64_C(32) << 10)
/* A site of 100 MB has over 500 of these, so its standard error is 4.4% at worst. */
#define SITE_WINDOW (UINT64_C(192) << 10)
#define SITE_BITS 12

/*
 * Each report heats its site, and the site's windows double with each HEAT_PER_DOUBLING. A site
 * that keeps its blocks heats more slowly, because the few that survive must be enough to tell
 * their size. In the long run it gets 512 reports a tick, and any other site 32.
 */
#define HEAT_PER_DOUBLING 4096U
#define DOUBLING_LIMIT 20U
#define HEAT_OF_KEEPER 1U
#define HEAT_OF_CHURN 16U
#define KEEPER_BLOCKS 8 /* reported and not yet freed */
#define COOLING_PER_TICK 512U
#define TICK_BITS 31 /* of the time stamp counter, which makes a tick about a second */

/* An entry of the table is 0, or a block's address with its site's index above it. */
#define BUCKET_ENTRIES (OP_HEAP_BLOCK_LIMIT >> OP_HEAP_BUCKET_BITS)
#define ADDRESS_BITS 48
#define ADDRESS_MASK ((UINT64_C(1) << ADDRESS_BITS) - 1)
#define SET_ASIDE (UINT64_C(1) << 63)

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)

/* Sites with the same hash share one. Threads race for the heat, which only sets the precision. */
struct site {
    uint64_t bytes; /* the length of its line */
    uint32_t heat, tick;
    int32_t live_blocks;
};

__thread uint64_t op_heap_countdown;
static __thread uint64_t rest_of_window; /* after the next point; 0 in a new thread */

uint8_t op_heap_bucket_counts[1 << OP_HEAP_BUCKET_BITS];
static _Alignas(64) uint64_t entries[OP_HEAP_BLOCK_LIMIT];
static struct site sites[1 << SITE_BITS];
static uint64_t seed; /* 0 unless the page is mapped */

void op_heap_start_sampler(void)
{
    /* An allocator may replace mmap(), and may be in the middle of its own start. */
    long size = getpagesize();
    long page = syscall(SYS_mmap, OP_HEAP_PAGE, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0L);
    if (page == (long)OP_HEAP_PAGE)
        STORE(seed, __builtin_ia32_rdtsc() | 1);
    else if (page != -1)
        syscall(SYS_munmap, page, size);
}

static inline void report(uint64_t byte, uint64_t number, uint64_t weight, uint64_t caller)
{
    __asm__ volatile("movb %%al, (%0)"
                     :
                     : "D"(byte), "a"(OP_HEAP_MARK), "c"(number), "d"(weight), "S"(caller)
                     : "memory");
}

static uint64_t below(uint64_t limit, uint64_t random)
{
    return (uint64_t)((unsigned __int128)random * limit >> 64);
}

/* The time is mixed in, so that the children of a fork do not all pick the same blocks. */
static void add_thread_window(uint64_t now)
{
    uint64_t point = below(THREAD_WINDOW, op_hash_pair(now, op_heap_countdown, rest_of_window));
    op_heap_countdown += rest_of_window + point;
    rest_of_window = THREAD_WINDOW - point;
}

/* Returns the bytes that a block stands for on its thread's line. */
static uint64_t weigh_in_thread(uint64_t size, uint64_t now)
{
    if (!rest_of_window)
        add_thread_window(now);
    if (size >= THREAD_WINDOW) {
        op_heap_countdown ^= 1;
        return size;
    }
    uint64_t weight = 0;
    for (; op_heap_countdown < size; weight += THREAD_WINDOW)
        add_thread_window(now);
    op_heap_countdown -= size;
    return weight;
}

/*
 * A wrapper such as xmalloc() has one return address for all of its callers, so the depth of the
 * stack and the size's power of two also count. A thread's variables lie at the top of its stack,
 * which gives the threads that run the same code the same sites.
 */
static struct site *find_site(uintptr_t caller, uint64_t size)
{
    uint64_t depth = (uintptr_t)&rest_of_window - (uintptr_t)__builtin_frame_address(0);
    uint64_t hash = op_hash_pair(caller, depth << 6 | (uint64_t)__builtin_clzll(size | 1), 0);
    return &sites[hash >> (64 - SITE_BITS)];
}

static uint32_t heat_at(struct site *site, uint64_t now)
{
    uint32_t tick = (uint32_t)(now >> TICK_BITS), heat = LOAD(site->heat);
    int64_t cooling = (int32_t)(tick - LOAD(site->tick)) * (int64_t)COOLING_PER_TICK;
    if (!cooling)
        return heat;
    if (cooling > 0)
        heat = cooling < heat ? heat - (uint32_t)cooling : 0;
    STORE(site->tick, tick);
    STORE(site->heat, heat);
    return heat;
}

/*
 * Returns the bytes that a block stands for on its site's line. A window's point follows from a
 * hash of its place, so threads share nothing but the line's length.
 */
static uint64_t weigh_in_site(struct site *site, uint64_t size, uint64_t now)
{
    uint32_t heat = heat_at(site, now), doublings = heat / HEAT_PER_DOUBLING;
    uint64_t window = SITE_WINDOW << (doublings < DOUBLING_LIMIT ? doublings : DOUBLING_LIMIT);
    uint64_t weight = size;
    if (size < window) {
        uint64_t start = ADD(site->bytes, size);
        weight = 0;
        for (uint64_t at = start - start % window; at < start + size; at += window) {
            uint64_t random = op_hash_pair(at, window + (uintptr_t)site, LOAD(seed));
            weight += at + below(window, random) - start < size ? window : 0;
        }
    }
    if (weight)
        STORE(site->heat,
              heat + (LOAD(site->live_blocks) >= KEEPER_BLOCKS ? HEAT_OF_KEEPER : HEAT_OF_CHURN));
    return weight;
}

/* Returns the block's number, or the limit if its bucket is full. */
static uint32_t remember(const void *block, struct site *site)
{
    /* The address is still here if its last block was freed in a way that we do not see. */
    op_heap_forget(block);
    uint64_t entry = (uint64_t)(site - sites) << ADDRESS_BITS | (uintptr_t)block;
    uint32_t bucket = op_heap_bucket(block), number = bucket * BUCKET_ENTRIES;
    for (uint32_t i = 0; i < BUCKET_ENTRIES && (uintptr_t)block <= ADDRESS_MASK; i++, number++) {
        if (__sync_bool_compare_and_swap(&entries[number], 0, entry)) {
            ADD(op_heap_bucket_counts[bucket], 1);
            ADD(site->live_blocks, 1);
            return number;
        }
    }
    return OP_HEAP_BLOCK_LIMIT;
}

void *op_heap_count(void *block, size_t size, uintptr_t caller)
{
    if (!block || !LOAD(seed))
        return block;
    uint64_t now = __builtin_ia32_rdtsc(), weight = weigh_in_thread(size, now);
    struct site *site = find_site(caller, size);
    if (weight && (weight = weigh_in_site(site, weight, now)))
        report(OP_HEAP_ALLOCATED_BYTE, remember(block, site), weight, caller);
    return block;
}

uint32_t op_heap_set_aside(const void *block)
{
    uint32_t number = op_heap_bucket(block) * BUCKET_ENTRIES;
    for (uint32_t i = 0; block && i < BUCKET_ENTRIES; i++, number++) {
        uint64_t entry = LOAD(entries[number]);
        if ((entry & (ADDRESS_MASK | SET_ASIDE)) == (uintptr_t)block) {
            STORE(entries[number], entry | SET_ASIDE);
            return number;
        }
    }
    return OP_HEAP_BLOCK_LIMIT;
}

void op_heap_settle(uint32_t number, bool is_freed)
{
    if (number == OP_HEAP_BLOCK_LIMIT)
        return;
    uint64_t entry = LOAD(entries[number]) & ~SET_ASIDE;
    if (is_freed) {
        /* The report comes first, so that it is older than that of the number's next block. */
        report(OP_HEAP_FREED_BYTE, number, 0, 0);
        ADD(sites[entry >> ADDRESS_BITS].live_blocks, -1);
        ADD(op_heap_bucket_counts[number / BUCKET_ENTRIES], -1);
    }
    __atomic_store_n(&entries[number], is_freed ? 0 : entry, __ATOMIC_RELEASE);
}

void op_heap_forget(const void *block)
{
    op_heap_settle(op_heap_set_aside(block), true);
}
