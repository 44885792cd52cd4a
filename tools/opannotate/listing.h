/*
 * Walks a routine's instructions in the order of their addresses. Each of its samples is on exactly
 * one row: where the code or its bounds are unknown, the rows are the sampled addresses alone.
 */
#ifndef TOOLS_OPANNOTATE_LISTING_H
#define TOOLS_OPANNOTATE_LISTING_H

#include "tools/opannotate/code.h"
#include "tools/opannotate/disassembler.h"

/* Its pointers last until the next row. */
struct row {
    uint64_t address;
    const struct op_amount *amounts; /* NULL if it has none */
    const uint8_t *bytes;            /* NULL, and the instruction empty, if the code is unknown */
    struct instruction instruction;
    const char *target_name; /* or NULL */
    struct place place;
};

struct listing {
    struct code code;

    /* Private. */
    struct annotation *annotation;
    const struct routine *routine;
    struct disassembler *disassembler;
    struct op_buffer body, lone_instruction, name;
    size_t offset, spot; /* the next of each */
};

/* Sets the routine's `no_code`. */
void listing_start(struct listing *listing, struct annotation *annotation, struct routine *routine);
bool listing_next(struct listing *listing, struct row *row);
void listing_end(struct listing *listing);

#endif
