/* This private header packs a report for page/profile.js. */
#ifndef LIBEXPORT_PAGE_BLOCK_H
#define LIBEXPORT_PAGE_BLOCK_H

#include "libexport/report.h"

/* Each fills an empty buffer, which is to be freed whatever the result: 0 or -ENOMEM. */

/* The block has the steps of the report's timeline, and its notices. */
int op_page_block_of_timeline(const struct op_report *report, struct op_buffer *block);
/* The block has one step for the whole selection, so the report needs no timeline. */
int op_page_block_of_totals(const struct op_report *report, struct op_buffer *block);

#endif
