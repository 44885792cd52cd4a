/* Decides who gets an answer. */
#ifndef TOOLS_OPSERVE_ACCESS_H
#define TOOLS_OPSERVE_ACCESS_H

#include <stdbool.h>

#include "tools/opserve/settings.h"

enum {
    SECRET_TEXT = 33 /* 128 bits in hex, and a NUL */
};

/* Makes a text that nobody can guess, for a token or a nonce. */
void access_make_secret(char text[SECRET_TEXT]);
/* Returns the token in a file, which the caller frees. Dies if the file holds none. */
char *access_read_token(const char *path);

/* Checks the Authorization header and the `token` parameter, either of which may be NULL. */
bool access_has_token(const struct settings *settings, const char *authorization,
                      const char *parameter);
/*
 * Checks the Host header, which may be NULL. A foreign web site can point its own name at our
 * address, and a browser would then let it read our answers. It cannot do that with an address or
 * with a name of ours. The port is ignored, since a tunnel changes it.
 */
bool access_knows_host(const struct settings *settings, const char *header);

#endif
