#include "libutil/nearest.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

#include "libutil/array.h"

#define MAX_COMPARED 64 /* the rest of a longer name is ignored */

unsigned op_name_distance(const char *typed, const char *real)
{
    if (!fnmatch(typed, real, FNM_CASEFOLD))
        return 0;
    size_t rows = strnlen(typed, MAX_COMPARED), columns = strnlen(real, MAX_COMPARED);
    unsigned row[MAX_COMPARED + 1];
    for (size_t j = 0; j <= columns; j++)
        row[j] = (unsigned)j;
    for (size_t i = 0; i < rows; i++) {
        unsigned diagonal = row[0]++;
        for (size_t j = 0; j < columns; j++) {
            unsigned replace =
                diagonal + (tolower((unsigned char)typed[i]) != tolower((unsigned char)real[j]));
            diagonal = row[j + 1];
            row[j + 1] = OP_MIN(replace, OP_MIN(row[j], diagonal) + 1);
        }
    }
    return strcasestr(real, typed) ? OP_MIN(row[columns], OP_TYPO_DISTANCE + 1) : row[columns];
}

void op_nearest_add(struct op_nearest *nearest, const char *name, unsigned distance)
{
    struct op_near_name candidate = {.distance = distance};
    snprintf(candidate.text, sizeof candidate.text, "%s", name);
    size_t rank = 0;
    for (size_t i = 0; i < nearest->count; i++) {
        if (!strcmp(nearest->names[i].text, candidate.text))
            return;
        rank += nearest->names[i].distance <= distance;
    }
    if (rank == OP_NEAREST_LIMIT)
        return;
    nearest->count = OP_MIN(nearest->count + 1, OP_NEAREST_LIMIT);
    memmove(&nearest->names[rank + 1], &nearest->names[rank],
            (nearest->count - 1 - rank) * sizeof candidate);
    nearest->names[rank] = candidate;
}

void op_nearest_list(const struct op_nearest *nearest, struct op_buffer *out)
{
    for (size_t i = 0; i < nearest->count; i++)
        if (nearest->names[i].distance <= nearest->names[0].distance * 5 / 4 + 1)
            op_buffer_printf(out, "%s%s", i ? ", " : "", nearest->names[i].text);
}
