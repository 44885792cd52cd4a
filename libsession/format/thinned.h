/* What thinning and the reports agree on. */
#ifndef LIBSESSION_FORMAT_THINNED_H
#define LIBSESSION_FORMAT_THINNED_H

/* This stored notice concerns only the reports that tell threads or CPUs apart. */
#define OP_BUSY_MINUTE_NOTICE                                                                      \
    "in busy minutes that were thinned, a process's threads of one name are merged as tid 0, and " \
    "a thread that ran on several CPUs has no CPU"

#endif
