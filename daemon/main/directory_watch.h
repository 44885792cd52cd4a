/* Tells when an entry of the session directory or of samples/ may have been removed or replaced. */
#ifndef DAEMON_MAIN_DIRECTORY_WATCH_H
#define DAEMON_MAIN_DIRECTORY_WATCH_H

#include <stdbool.h>

/* Returns a descriptor for poll() and the calls below, or -1, which those take too. */
int op_directory_watch_open(void);
/* Watches the folders that are there now. Returns false if a change might go unnoticed. */
bool op_directory_watch_renew(int watch, int directory);
/* Takes the waiting events. Returns false if they were only of files that a recorder publishes. */
bool op_directory_watch_take(int watch);

#endif
