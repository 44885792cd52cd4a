#include "daemon/helper/container_finder.h"

#include <stdlib.h>

#include "daemon/helper/container_files.h"
#include "libproc/user_file.h"
#include "libutil/clock.h"
#include "libutil/queue.h"

/* How long the daemon's exit waits for a search that hangs. */
#define STOP_SECONDS 2

struct op_container_finder {
    int root;
    struct op_loader_client parser;
    struct op_queue *asked, *answered;
    pthread_t thread;

    /* The asking thread owns these. */
    size_t outstanding;
    uint64_t busy_since;
};

static void *run(void *context)
{
    struct op_container_finder *finder = context;
    op_user_drop_groups();
    for (struct op_container_query *query; (query = op_queue_pop(finder->asked, true));) {
        query->is_final =
            op_container_find_name(finder->root, &finder->parser, &query->container, query->name);
        op_queue_push(finder->answered, query, true);
    }
    return NULL;
}

static void drop_queries(struct op_queue *queue)
{
    for (void *query; queue && (query = op_queue_pop(queue, false));)
        free(query);
}

static void destroy(struct op_container_finder *finder)
{
    drop_queries(finder->answered);
    op_queue_destroy(finder->asked);
    op_queue_destroy(finder->answered);
    op_loader_client_close(&finder->parser);
    free(finder);
}

struct op_container_finder *op_container_finder_start(int root)
{
    struct op_container_finder *finder = malloc(sizeof *finder);
    if (!finder)
        return NULL;
    *finder = (struct op_container_finder){.root = root,
                                           .asked = op_queue_create(OP_CONTAINER_QUERY_LIMIT),
                                           .answered = op_queue_create(OP_CONTAINER_QUERY_LIMIT)};
    if (!op_loader_client_open(&finder->parser, false, NULL) && finder->asked && finder->answered &&
        !op_thread_start(&finder->thread, "op-containers", run, finder))
        return finder;
    destroy(finder);
    return NULL;
}

void op_container_finder_stop(struct op_container_finder *finder)
{
    if (!finder)
        return;
    op_queue_close(finder->asked);
    drop_queries(finder->asked);
    struct timespec deadline = {.tv_sec = time(NULL) + STOP_SECONDS};
    if (!pthread_timedjoin_np(finder->thread, NULL, &deadline))
        destroy(finder);
}

bool op_container_finder_ask(struct op_container_finder *finder,
                             const struct op_container_query *query)
{
    struct op_container_query *copy =
        finder->outstanding < OP_CONTAINER_QUERY_LIMIT ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return false;
    *copy = *query;
    op_queue_push(finder->asked, copy, true);
    if (!finder->outstanding++)
        finder->busy_since = op_now();
    return true;
}

struct op_container_query *op_container_finder_take(struct op_container_finder *finder,
                                                    uint64_t patience)
{
    if (!finder->outstanding)
        return NULL;
    op_queue_await(finder->answered, finder->busy_since + patience);
    struct op_container_query *query = op_queue_pop(finder->answered, false);
    finder->outstanding -= query != NULL;
    return query;
}
