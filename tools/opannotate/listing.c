#include "tools/opannotate/listing.h"

void listing_start(struct listing *listing, struct annotation *annotation, struct routine *routine)
{
    *listing = (struct listing){.annotation = annotation, .routine = routine};
    struct code *code = &listing->code;
    code_open(code, annotation, routine);
    if (!code->missing) {
        listing->disassembler = disassembler_open(code->machine, annotation->options->intel_syntax);
        if (!listing->disassembler)
            code->missing = "is for a processor that this build of capstone lacks";
    }
    if (routine->size)
        code_read(code, routine->address, routine->size, &listing->body);
    if (!code->missing && routine->size && !listing->body.size)
        code->missing = "is cut short, or was rewritten just now";
    routine->no_code = code->missing;
}

void listing_end(struct listing *listing)
{
    disassembler_close(listing->disassembler);
    code_close(&listing->code);
    op_buffer_free(&listing->body);
    op_buffer_free(&listing->lone_instruction);
    op_buffer_free(&listing->name);
}

static const struct spot *next_spot(const struct listing *listing)
{
    const struct routine *routine = listing->routine;
    return listing->spot < routine->spots.count ? &routine->spots.items[listing->spot] : NULL;
}

static void decode(struct listing *listing, const uint8_t *bytes, size_t size, struct row *row)
{
    /* An instruction begins at each sample, so data before it must not be decoded across it. */
    const struct spot *spot = next_spot(listing);
    if (spot)
        size = OP_MIN(size, spot->address - row->address);
    row->bytes = bytes;
    disassemble(listing->disassembler, bytes, size, row->address, &row->instruction);
    op_buffer_clear(&listing->name);
    if (row->instruction.branches || row->instruction.refers)
        code_name_address(&listing->code, row->instruction.target, &listing->name);
    row->target_name = listing->name.size ? op_buffer_text(&listing->name) : NULL;
}

bool listing_next(struct listing *listing, struct row *row)
{
    const struct spot *spot = next_spot(listing);
    uint64_t next = listing->routine->address + listing->offset;
    bool in_body = listing->offset < listing->body.size && (!spot || spot->address >= next);
    if (!in_body && !spot)
        return false;
    *row = (struct row){.address = in_body ? next : spot->address};
    if (spot && spot->address == row->address) {
        row->amounts = spot->amounts;
        listing->spot++;
    }
    if (in_body) {
        decode(listing, listing->body.data + listing->offset, listing->body.size - listing->offset,
               row);
        listing->offset += row->instruction.size;
    } else {
        code_read(&listing->code, row->address, MAX_INSTRUCTION_SIZE, &listing->lone_instruction);
        if (listing->lone_instruction.size)
            decode(listing, listing->lone_instruction.data, listing->lone_instruction.size, row);
    }
    if (listing->annotation->options->source || listing->annotation->options->json)
        row->place =
            annotation_place(listing->annotation, listing->routine,
                             row->amounts ? spot : &(struct spot){.address = row->address});
    return true;
}
