/* Says which endpoint answers a path, and within which limits. */
#ifndef TOOLS_OPSERVE_ROUTES_H
#define TOOLS_OPSERVE_ROUTES_H

#include "tools/opserve/jobs.h"
#include "tools/opserve/request.h"

/* Each kind of request waits only for its own kind, so a busy explorer delays no scrape. */
enum pool {
    POOL_REPORTS,
    POOL_SCRAPES,
    POOL_STATUS,
    POOL_COUNT
};

extern const struct job_limits pool_limits[POOL_COUNT];

struct route {
    const char *path;
    enum pool pool;
    int (*answer)(const struct request *request, struct reply *reply);
    /* If there is one, it runs first, as a job of its own, and says when the answer's is due. */
    int (*check)(const struct request *request, struct reply *reply);
    bool for_pprof;
};

/* Returns NULL for an unknown path. */
const struct route *route_find(const char *path);
/* Runs the route's check or its answer, as a job's work. */
void route_run(const struct route *route, bool checking, const struct request *request,
               FILE *output, struct job_result *result);

#endif
