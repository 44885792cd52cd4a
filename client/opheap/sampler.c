/*
 * The bytes that are allocated form a line, which is cut into windows. Each window has one point at
 * a random place, and a block that covers a point stands for the whole window. Every byte is then
 * counted once on average, whatever the program's pattern. The error is never larger than with
 * exponential intervals, and far smaller where one site fills the line.
 *
 * This is done twice. Each thread has a line with short windows, whose points cost nanoseconds. The
 * blocks that it picks go onto a line for their call site, whose points are reported: see sites.c.
 */
#include "client/opheap/sampler.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/opheap/sites.h"

#define THREAD_WINDOW (UINT64_C(32) << 10)
/* Picks that stand for less than this part of a site's window are thinned out before its line. */
#define THINNING 16
#define TICK_BITS 31 /* of the time stamp counter */
/* That counter is slow to read, so a thread does it once in this many calls. */
#define CALLS_PER_CLOCK 32

/* An entry of the table is 0, or a block's address, with its site's index and its scale above. */
#define BUCKET_ENTRIES (OP_HEAP_BLOCK_LIMIT >> OP_HEAP_BUCKET_BITS)
#define ADDRESS_BITS 48
#define ADDRESS_MASK ((UINT64_C(1) << ADDRESS_BITS) - 1)
#define SCALE_SHIFT (ADDRESS_BITS + OP_HEAP_SITE_BITS)
#define SET_ASIDE (UINT64_C(1) << (SCALE_SHIFT + OP_HEAP_SCALE_BITS))

__thread uint64_t op_heap_countdown;
static __thread struct {
    uint64_t random;
    uint32_t rest_of_window; /* after the next point; 0 in a new thread */
    uint32_t tick, calls;
} thread;

uint8_t op_heap_bucket_counts[1 << OP_HEAP_BUCKET_BITS];
static _Alignas(64) uint64_t entries[OP_HEAP_BLOCK_LIMIT];
static struct op_heap_sites sites; /* their seed is 0 unless the page is mapped */

void op_heap_start_sampler(void)
{
    /* An allocator may replace mmap(), and may be in the middle of its own start. */
    long size = getpagesize();
    long page = syscall(SYS_mmap, OP_HEAP_PAGE, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0L);
    if (page == (long)OP_HEAP_PAGE)
        OP_STORE(sites.seed, __builtin_ia32_rdtsc() | 1);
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

/* The time is mixed in, so that the children of a fork do not all pick the same blocks. */
static void read_clock(void)
{
    uint64_t now = __builtin_ia32_rdtsc();
    thread.tick = (uint32_t)(now >> TICK_BITS);
    thread.random = op_hash_pair(now, thread.random, (uintptr_t)&thread);
}

/* This is a linear congruential generator with Knuth's multiplier, whose high bits are good. */
static uint64_t draw_below(uint64_t limit)
{
    thread.random = thread.random * UINT64_C(6364136223846793005) + 1;
    return op_heap_below(limit, thread.random);
}

static void add_thread_window(void)
{
    uint64_t point = draw_below(THREAD_WINDOW);
    op_heap_countdown += thread.rest_of_window + point;
    thread.rest_of_window = (uint32_t)(THREAD_WINDOW - point);
}

/* Returns the bytes that a block stands for on its thread's line. */
static uint64_t weigh_in_thread(uint64_t size)
{
    if (!thread.rest_of_window)
        add_thread_window();
    if (size >= THREAD_WINDOW) {
        op_heap_countdown ^= 1;
        return size;
    }
    uint64_t weight = 0;
    for (; op_heap_countdown < size; weight += THREAD_WINDOW)
        add_thread_window();
    op_heap_countdown -= size;
    return weight;
}

/* Returns the block's number, or the limit if its bucket is full. */
static uint32_t remember(const void *block, struct op_heap_call_site *site, uint64_t weight)
{
    /* The address is still here if its last block was freed in a way that we do not see. */
    op_heap_forget(block);
    uint32_t scale = op_heap_note_live(site, weight);
    uint64_t entry = (uint64_t)scale << SCALE_SHIFT |
                     (uint64_t)(site - sites.items) << ADDRESS_BITS | (uintptr_t)block;
    uint32_t bucket = op_heap_bucket(block), number = bucket * BUCKET_ENTRIES;
    for (uint32_t i = 0; i < BUCKET_ENTRIES && (uintptr_t)block <= ADDRESS_MASK; i++, number++) {
        if (__sync_bool_compare_and_swap(&entries[number], 0, entry)) {
            OP_ADD(op_heap_bucket_counts[bucket], 1);
            return number;
        }
    }
    op_heap_note_free(&sites, site, scale);
    return OP_HEAP_BLOCK_LIMIT;
}

__attribute__((noinline)) static void *count_in_site(void *block, uint64_t weight, uintptr_t caller,
                                                     struct op_heap_call_site *site)
{
    if ((weight = op_heap_weigh(&sites, site, caller, weight, thread.tick)))
        report(OP_HEAP_ALLOCATED_BYTE, remember(block, site, weight), weight, caller);
    return block;
}

/* Most picks of a hot site end here, without a write to memory that other threads use. */
void *op_heap_count(void *block, size_t size, uintptr_t caller)
{
    if (!block || !OP_LOAD(sites.seed))
        return block;
    if (thread.calls++ % CALLS_PER_CLOCK == 0)
        read_clock();
    uint64_t weight = weigh_in_thread(size);
    if (!weight)
        return block;
    /* A thread's variables lie at the top of its stack, so the same code has the same depth. */
    uint64_t depth = (uintptr_t)&thread - (uintptr_t)__builtin_frame_address(0);
    struct op_heap_call_site *site = op_heap_find_site(&sites, caller, depth, size);
    uint64_t least = OP_HEAP_WINDOW / THINNING << op_heap_doublings(&site->heat);
    if (weight >= least || OP_LOAD(site->heat.tick) < thread.tick)
        return count_in_site(block, weight, caller, site);
    return draw_below(least) < weight ? count_in_site(block, least, caller, site) : block;
}

uint32_t op_heap_set_aside(const void *block)
{
    uint32_t number = op_heap_bucket(block) * BUCKET_ENTRIES;
    for (uint32_t i = 0; block && i < BUCKET_ENTRIES; i++, number++) {
        uint64_t entry = OP_LOAD(entries[number]);
        if ((entry & (ADDRESS_MASK | SET_ASIDE)) == (uintptr_t)block) {
            OP_STORE(entries[number], entry | SET_ASIDE);
            return number;
        }
    }
    return OP_HEAP_BLOCK_LIMIT;
}

void op_heap_settle(uint32_t number, bool is_freed)
{
    if (number == OP_HEAP_BLOCK_LIMIT)
        return;
    uint64_t entry = OP_LOAD(entries[number]) & ~SET_ASIDE;
    if (is_freed) {
        /* The report comes first, so that it is older than that of the number's next block. */
        report(OP_HEAP_FREED_BYTE, number, 0, 0);
        op_heap_note_free(&sites, &sites.items[(entry >> ADDRESS_BITS) % (1 << OP_HEAP_SITE_BITS)],
                          (uint32_t)(entry >> SCALE_SHIFT));
        OP_ADD(op_heap_bucket_counts[number / BUCKET_ENTRIES], -1);
    }
    __atomic_store_n(&entries[number], is_freed ? 0 : entry, __ATOMIC_RELEASE);
}

void op_heap_forget(const void *block)
{
    op_heap_settle(op_heap_set_aside(block), true);
}
