/* Opens the socket that --listen names. */
#ifndef TOOLS_OPSERVE_LISTENER_H
#define TOOLS_OPSERVE_LISTENER_H

#include <netdb.h>
#include <stdbool.h>

struct listener {
    int socket;
    char host[NI_MAXHOST]; /* as it was given, without brackets */
    unsigned port;         /* the kernel's choice, if 0 was given */
    bool is_loopback, is_wildcard;
};

/* Takes HOST:PORT, [ADDRESS]:PORT, or a port alone for 127.0.0.1. Dies if it cannot listen. */
void listener_open(struct listener *listener, const char *address);

#endif
