/* Serves HTTP from one thread that never waits for a client, a file or a query. */
#ifndef TOOLS_OPSERVE_SERVER_H
#define TOOLS_OPSERVE_SERVER_H

#include "tools/opserve/settings.h"

struct server;

/* Takes over the listening socket, and borrows the settings. Dies if it cannot start. */
struct server *server_start(const struct settings *settings, int socket);
/* Serves until SIGTERM or SIGINT, ends all queries, and frees the server. */
void server_run(struct server *server);

#endif
