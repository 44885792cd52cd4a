/* Perf maps, the files /tmp/perf-PID.map, in which each line is "START SIZE NAME". */
#ifndef LIBRUNTIME_PERF_MAP_PERF_MAP_H
#define LIBRUNTIME_PERF_MAP_PERF_MAP_H

#include "libruntime/common/parser.h"

/* Returns NULL when memory runs out. */
struct op_jit_parser *op_perf_map_parser_create(void);

#endif
