/* thin-profile FOLDER: thins all of a profile's closed segments, as --thin-after does in time. */
#include <fcntl.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "libsession/thin/thin.h"
#include "libsession/write/retention.h"

int main(int argc, char **argv)
{
    int folder = argc == 2 ? open(argv[1], O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0)
        op_die("usage: thin-profile FOLDER");
    static const atomic_bool stop;
    struct op_thinner thinner = {.after = 1, .stop = &stop};
    struct op_error error;
    int status;
    while ((status = op_thin_next(&thinner, folder, UINT64_MAX, &error)) > 0)
        continue;
    if (status || op_segments_tidy(folder, &error) < 0)
        op_die("%s", error.text);
    op_thinner_free(&thinner);
    return EXIT_SUCCESS;
}
