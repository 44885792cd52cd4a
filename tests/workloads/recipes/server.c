/*
 * Leaks 20 MB in small blocks, among ten times as much that it frees. With an argument it goes on
 * for half a minute, at 10 MB a second.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../heap/site.h"

static void *volatile last;

SITE static void remember_session(int id)
{
    last = malloc(1000); /* the leak */
    memset(last, id, 1000);
}

SITE static char *render_page(int id)
{
    last = malloc(10000);
    memset(last, id, 10000);
    return last;
}

SITE static void handle_request(int id)
{
    char *page = render_page(id);
    remember_session(id);
    free(page);
}

int main(int argc, char **argv)
{
    (void)argv;
    for (int id = 0; id < (argc > 1 ? 300000 : 20000); id++) {
        handle_request(id);
        if (argc > 1 && id % 100 == 0)
            usleep(10000);
    }
    return 0;
}
