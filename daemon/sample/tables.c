#include "daemon/sample/tables.h"

#include <sys/queue.h>

#include "libimage/unwind/table.h"
#include "libutil/clock.h"
#include "libutil/prefetch.h"
#include "libutil/queue.h"

/* A table that no sample has used for this long is freed, at a sweep. While all tables are small,
 * the second time applies, because on an idle machine samples are minutes apart. */
#define IDLE_TIME (120 * OP_SECOND)
#define LONG_IDLE_TIME (3600 * OP_SECOND)
#define SMALL_BYTES ((size_t)4 << 20)
#define SWEEP_INTERVAL (10 * OP_SECOND)
/* The pause after an order has failed. It doubles with each failure, up to the idle time. */
#define FIRST_RETRY OP_SECOND
/* The memory of all tables. Past it, the least recently used one is freed. */
#define BYTES_LIMIT ((size_t)128 << 20)
/* The tables on order. A stack that needs one more is truncated, and a later sample orders it. */
#define ORDER_LIMIT 256
#define CACHED_RULES 4096
#define CACHE_LINE 64

struct table {
    struct op_shared shared; /* held by its image, and by an order */
    struct op_unwind_tables *owner;
    LIST_ENTRY(table) link; /* while it is loaded */
    void *bytes;
    size_t size;
    uint64_t serial; /* of this load; never used again */
    bool loaded, ordered;
    uint32_t user;    /* its image's */
    unsigned version; /* of the file, when the table was ordered */
    uint64_t last_use;
    uint64_t retry_time, retry_pause; /* the pause is 0 unless the last order failed */
};

/* The loader's thread fills in the answer and queues it; it touches nothing else. */
struct order {
    struct table *table;
    struct op_queue *answers;
    struct op_file *file;
    int status;
    void *bytes;
    size_t size;
};

/*
 * The profiled programs evict our data from the CPU's caches between two drains, so the cost of a
 * lookup is the cache lines that it reads: five in a table, but only one in this cache. It holds
 * only return addresses, since a sample's own address seldom comes again.
 */
struct cached_rule {
    _Alignas(CACHE_LINE) uint64_t serial;
    uint64_t offset;
    const struct op_unwind_machine *machine;
    struct op_unwind_rule rule;
};

struct op_unwind_tables {
    struct op_loader *loader;
    struct op_log *log;
    struct op_queue *answers;
    LIST_HEAD(, table) loaded;
    size_t bytes, orders;
    uint64_t next_sweep, last_serial;
    struct cached_rule *cache;        /* made for the first table */
    uint64_t used[CACHED_RULES / 64]; /* a bit for each of its entries */
    struct op_unwind_rule uncached;
};

struct op_unwind_tables *op_unwind_tables_create(struct op_loader *loader, struct op_log *log)
{
    struct op_unwind_tables *tables = malloc(sizeof *tables);
    struct op_queue *answers = tables ? op_queue_create(ORDER_LIMIT) : NULL;
    if (!answers) {
        free(tables);
        return NULL;
    }
    *tables = (struct op_unwind_tables){.loader = loader, .log = log, .answers = answers};
    return tables;
}

static void unload(struct table *table)
{
    if (!table->loaded)
        return;
    LIST_REMOVE(table, link);
    table->owner->bytes -= table->size;
    free(table->bytes);
    table->bytes = NULL;
    table->size = 0;
    table->loaded = false;
}

static void destroy_table(struct op_shared *shared)
{
    unload((struct table *)shared);
    free(shared);
}

static void destroy_order(struct order *order)
{
    op_shared_release(order->table);
    op_file_release(order->file);
    free(order->bytes);
    free(order);
}

void op_unwind_tables_destroy(struct op_unwind_tables *tables)
{
    if (!tables)
        return;
    for (struct order *order; (order = op_queue_pop(tables->answers, false));)
        destroy_order(order);
    op_queue_destroy(tables->answers);
    free(tables->cache);
    free(tables);
}

static void receive(void *context, int status, const void *bytes, size_t size)
{
    struct order *order = context;
    order->status = status;
    if (!status && size) {
        order->bytes = malloc(size);
        if (order->bytes)
            memcpy(order->bytes, bytes, order->size = size);
        else
            order->status = -ENOMEM;
    }
    op_queue_push(order->answers, order, true); /* it has room for every order */
}

static void place_order(struct op_unwind_tables *tables, struct table *table, struct op_file *file)
{
    struct order *order = tables->orders < ORDER_LIMIT ? malloc(sizeof *order) : NULL;
    if (!order)
        return;
    *order = (struct order){
        .table = op_shared_retain(table), .answers = tables->answers, .file = op_file_retain(file)};
    if (op_loader_order_unwind(tables->loader, file, receive, order)) {
        destroy_order(order);
        return;
    }
    table->ordered = true;
    tables->orders++;
}

enum op_table_status op_unwind_tables_use(struct op_unwind_tables *tables, struct op_image *image,
                                          uint64_t now)
{
    struct table *table = (struct table *)image->unwind;
    if (!table) {
        if (!(table = op_shared_create(sizeof *table, destroy_table)))
            return OP_TABLE_MISSING;
        table->owner = tables;
        table->user = image->user;
        image->unwind = &table->shared;
    }
    table->last_use = now;
    unsigned version =
        image->file ? atomic_load_explicit(&image->file->version, memory_order_relaxed) : 0;
    if (table->loaded && table->version == version)
        return OP_TABLE_READY;

    unload(table);
    if (!table->ordered && (now >= table->retry_time || table->version != version)) {
        table->version = version;
        place_order(tables, table, image->file);
    }
    /* Samples do not wait for what has failed before. */
    return table->ordered && !table->retry_pause ? OP_TABLE_COMING : OP_TABLE_MISSING;
}

const struct op_unwind_rule *op_unwind_tables_rule(struct op_unwind_tables *tables,
                                                   const struct op_image *image,
                                                   const struct op_unwind_machine *machine,
                                                   uint64_t offset, bool is_return_address)
{
    const struct table *table = (const struct table *)image->unwind;
    if (!is_return_address) {
        op_unwind_table_find(table->bytes, table->size, machine, offset, &tables->uncached);
        return &tables->uncached;
    }
    size_t slot = op_hash_pair(offset, table->serial, 0) % CACHED_RULES;
    struct cached_rule *cached = &tables->cache[slot];
    tables->used[slot / 64] |= UINT64_C(1) << slot % 64;
    if (cached->offset != offset || cached->serial != table->serial || cached->machine != machine) {
        *cached = (struct cached_rule){table->serial, offset, machine, {.kind = OP_UNWIND_NO_RULE}};
        op_unwind_table_find(table->bytes, table->size, machine, offset, &cached->rule);
    }
    return &cached->rule;
}

void op_unwind_tables_warm(struct op_unwind_tables *tables)
{
    for (size_t i = 0; tables->cache && i < OP_COUNT_OF(tables->used); i++) {
        for (; tables->used[i]; tables->used[i] &= tables->used[i] - 1)
            op_prefetch(&tables->cache[64 * i + (size_t)__builtin_ctzll(tables->used[i])]);
    }
}

static bool make_cache(struct op_unwind_tables *tables)
{
    size_t size = CACHED_RULES * sizeof *tables->cache;
    if (!tables->cache && (tables->cache = aligned_alloc(CACHE_LINE, size)))
        memset(tables->cache, 0, size);
    return tables->cache;
}

/* Searches one user's tables, or all if `user` is NULL, and adds their sizes to `bytes`. */
static struct table *find_oldest(const struct op_unwind_tables *tables, const uint32_t *user,
                                 size_t *bytes)
{
    struct table *oldest = NULL;
    for (struct table *table = LIST_FIRST(&tables->loaded); table; table = LIST_NEXT(table, link)) {
        if (user && table->user != *user)
            continue;
        *bytes += table->size;
        if (!oldest || table->last_use < oldest->last_use)
            oldest = table;
    }
    return oldest;
}

static void evict_down_to(struct op_unwind_tables *tables, const uint32_t *user, size_t size,
                          size_t limit)
{
    while (tables->bytes + size > limit) {
        size_t bytes = size;
        struct table *oldest = find_oldest(tables, user, &bytes);
        if (!oldest || bytes <= limit)
            return;
        unload(oldest);
    }
}

/* A user who has half of the memory displaces only their own tables. */
static void make_room(struct op_unwind_tables *tables, uint32_t user, size_t size)
{
    if (user != OP_TRUSTED_USER)
        evict_down_to(tables, &user, size, BYTES_LIMIT / 2);
    evict_down_to(tables, NULL, size, BYTES_LIMIT);
}

static void install(struct op_unwind_tables *tables, struct order *order, uint64_t now)
{
    struct table *table = order->table;
    table->ordered = false;
    tables->orders--;
    if (!make_cache(tables))
        order->status = -ENOMEM;
    /* A file that is no ELF, such as .NET's precompiled code, gets an empty table, so that the walk
     * follows frame pointers through it. */
    if (order->status && order->status != -ENOEXEC) {
        if (!table->retry_pause && order->status != -ENOENT)
            op_log(tables->log, "stacks end at %s, which has no unwind table: %s",
                   order->file ? order->file->seen.path : "the vdso", strerror(-order->status));
        table->retry_pause = OP_MIN(OP_MAX(2 * table->retry_pause, FIRST_RETRY), IDLE_TIME);
        table->retry_time = now + table->retry_pause;
        return;
    }
    make_room(tables, table->user, order->size);
    table->bytes = order->bytes;
    table->size = order->size;
    table->serial = ++tables->last_serial;
    table->loaded = true;
    table->retry_time = table->retry_pause = 0;
    LIST_INSERT_HEAD(&tables->loaded, table, link);
    tables->bytes += table->size;
    order->bytes = NULL;
}

bool op_unwind_tables_poll(struct op_unwind_tables *tables, uint64_t now)
{
    if (now >= tables->next_sweep) {
        tables->next_sweep = now + SWEEP_INTERVAL;
        for (struct table *table = LIST_FIRST(&tables->loaded), *next; table; table = next) {
            next = LIST_NEXT(table, link);
            if (table->last_use + (tables->bytes > SMALL_BYTES ? IDLE_TIME : LONG_IDLE_TIME) < now)
                unload(table);
        }
    }
    bool answered = false;
    for (struct order *order; tables->orders && (order = op_queue_pop(tables->answers, false));) {
        install(tables, order, now);
        destroy_order(order);
        answered = true;
    }
    return answered;
}

int op_unwind_tables_fd(const struct op_unwind_tables *tables)
{
    return op_queue_fd(tables->answers);
}

bool op_unwind_tables_await(struct op_unwind_tables *tables, uint64_t deadline)
{
    return tables->orders && op_now() < deadline && op_queue_await(tables->answers, deadline);
}
