#include "libutil/x86_instruction.h"

/*
 * What follows each opcode:
 *   .  nothing          r  nothing, and the opcode names a register     x  invalid    p  a prefix
 *   m  ModRM            B  ModRM and a byte      Z  ModRM and 2 or 4 bytes
 *   b  a byte           w  2 bytes     e  3 bytes     d  4 bytes     z  2 or 4 bytes
 *   a  an address       s  a register and a byte      v  a register and 2, 4 or 8 bytes
 */
static const char one_byte_forms[] = "mmmmbzxxmmmmbzxx"
                                     "mmmmbzxxmmmmbzxx"
                                     "mmmmbzpxmmmmbzpx"
                                     "mmmmbzpxmmmmbzpx"
                                     "pppppppppppppppp"
                                     "rrrrrrrrrrrrrrrr"
                                     "xxxmppppzZbB...."
                                     "bbbbbbbbbbbbbbbb"
                                     "BZxBmmmmmmmmmmmm"
                                     "rrrrrrrr..x....."
                                     "aaaa....bz......"
                                     "ssssssssvvvvvvvv"
                                     "BBw.xxBZe.w..bx."
                                     "mmmmxxx.mmmmmmmm"
                                     "bbbbbbbbddxb...."
                                     "p.pp..mm......mm";

static const char two_byte_forms[] = "mmmmx.....x.xm.B"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmxxxxmmmmmmmm"
                                     "......x.xxxxxxxx"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmm"
                                     "BBBBmmm.mmxxmmmm"
                                     "dddddddddddddddd"
                                     "mmmmmmmmmmmmmmmm"
                                     "...mBmmm...mBmmm"
                                     "mmmmmmmmmmBmmmmm"
                                     "mmBmBBBmrrrrrrrr"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmm";

enum {
    REX_B = 1,
    REX_X = 2,
    REX_R = 4,
    REX_W = 8,
};

struct decoder {
    const uint8_t *next, *end; /* `next` may pass `end`, and then zeroes are read */
    unsigned rex;
    bool is_i386, short_operand, short_address;
};

static uint8_t peek(const struct decoder *decoder)
{
    return decoder->next < decoder->end ? *decoder->next : 0;
}

static uint8_t next_byte(struct decoder *decoder)
{
    uint8_t byte = peek(decoder);
    decoder->next++;
    return byte;
}

static int32_t next_number(struct decoder *decoder, unsigned size)
{
    const uint8_t *bytes = decoder->next;
    decoder->next += size;
    if (decoder->next > decoder->end)
        return 0;
    if (size != 4)
        return size == 1 ? (int8_t)*bytes : 0;
    int32_t number;
    __builtin_memcpy(&number, bytes, sizeof number);
    return number;
}

static uint8_t extend(const struct decoder *decoder, unsigned bits, unsigned rex_bit)
{
    return (bits & 7) | (decoder->rex & rex_bit ? 8 : 0);
}

static uint16_t read_vex_opcode(struct decoder *decoder, uint8_t escape)
{
    uint8_t first = next_byte(decoder);
    unsigned map = 1;
    decoder->rex = ~first >> 5 & (escape == 0xc5 ? REX_R : REX_R | REX_X | REX_B);
    if (escape != 0xc5) {
        map = first & (escape == 0x62 ? 7 : 31);
        decoder->rex |= next_byte(decoder) & 0x80 ? REX_W : 0;
        decoder->next += escape == 0x62;
    }
    return map << 8 | next_byte(decoder);
}

/* The REX prefixes took the place of i386's inc and dec. */
static char one_byte_form(const struct decoder *decoder, uint8_t byte)
{
    return (char)(decoder->is_i386 && (byte & 0xf0) == 0x40 ? 'r' : one_byte_forms[byte]);
}

static void read_opcode(struct decoder *decoder, struct op_instruction *decoded)
{
    uint8_t byte;
    while (one_byte_form(decoder, byte = next_byte(decoder)) == 'p') {
        decoder->rex = (byte & 0xf0) == 0x40 ? byte : 0;
        decoder->short_operand |= byte == 0x66;
        decoder->short_address |= byte == 0x67;
    }
    decoded->opcode = byte;
    if (byte == 0xc4 || byte == 0xc5 || byte == 0x62 || (byte == 0x8f && peek(decoder) & 0x18)) {
        decoded->is_vex = true;
        decoded->opcode = read_vex_opcode(decoder, byte);
    } else if (byte == 0x0f) {
        byte = next_byte(decoder);
        unsigned map = byte == 0x38 ? 2 : byte == 0x3a ? 3 : 1;
        decoded->opcode = map << 8 | (map == 1 ? byte : next_byte(decoder));
    }
    decoded->is_wide = decoder->rex & REX_W;
}

static char form_of(const struct decoder *decoder, const struct op_instruction *decoded)
{
    switch (decoded->opcode >> 8) {
    case 0:
        return (char)(decoded->is_vex ? 'x' : one_byte_form(decoder, (uint8_t)decoded->opcode));
    case 1:
        if (decoded->is_vex && (decoded->opcode | 1) == 0x17b)
            return 'm';
        return two_byte_forms[decoded->opcode & 0xff];
    case 2:
    case 5:
    case 6:
    case 9:
        return 'm';
    case 3:
    case 8:
        return 'B';
    case 10:
        return 'Z';
    default:
        return 'x';
    }
}

static void read_modrm(struct decoder *decoder, struct op_instruction *decoded)
{
    uint8_t modrm = next_byte(decoder);
    unsigned mod = modrm >> 6, base = modrm & 7;
    decoded->reg = extend(decoder, modrm >> 3, REX_R);
    if (mod == 3) {
        decoded->direct = extend(decoder, modrm, REX_B);
        return;
    }
    bool has_sib = base == 4;
    if (has_sib) {
        uint8_t sib = next_byte(decoder);
        uint8_t index = extend(decoder, sib >> 3, REX_X);
        decoded->index = index == OP_RSP ? OP_NO_REGISTER : index;
        base = sib & 7;
    }
    bool has_base = mod || base != 5;
    decoded->base = has_base ? extend(decoder, base, REX_B) : has_sib ? OP_NO_REGISTER : OP_RIP;
    decoded->displacement = next_number(decoder, mod == 1 ? 1 : mod == 2 || !has_base ? 4 : 0);
}

static unsigned immediate_size(const struct decoder *decoder, char form)
{
    unsigned operand = decoder->short_operand && !(decoder->rex & REX_W) ? 2 : 4;
    switch (form) {
    case 'b':
    case 'B':
    case 's':
        return 1;
    case 'w':
        return 2;
    case 'e':
        return 3;
    case 'd':
        return 4;
    case 'z':
    case 'Z':
        return operand;
    case 'v':
        return decoder->rex & REX_W ? 8 : operand;
    case 'a':
        return decoder->short_address || decoder->is_i386 ? 4 : 8;
    default:
        return 0;
    }
}

static bool decode(const uint8_t *code, const uint8_t *end, bool is_i386,
                   struct op_instruction *decoded)
{
    struct decoder decoder = {
        .next = code, .end = end - code > 15 ? code + 15 : end, .is_i386 = is_i386};
    *decoded = (struct op_instruction){.reg = OP_NO_REGISTER,
                                       .direct = OP_NO_REGISTER,
                                       .base = OP_NO_REGISTER,
                                       .index = OP_NO_REGISTER};
    read_opcode(&decoder, decoded);
    char form = form_of(&decoder, decoded);
    if (form == 'm' || form == 'B' || form == 'Z')
        read_modrm(&decoder, decoded);
    else if (form == 'r' || form == 's' || form == 'v')
        decoded->direct = extend(&decoder, decoded->opcode, REX_B);
    /* Of their group, only `test` has an immediate. */
    if ((decoded->opcode | 1) == 0xf7 && (decoded->reg & 7) < 2)
        form = decoded->opcode == 0xf6 ? 'B' : 'Z';
    decoded->immediate = next_number(&decoder, immediate_size(&decoder, form));
    decoded->next = decoder.next;
    return form != 'x' && decoder.next <= decoder.end;
}

__attribute__((flatten)) bool op_decode_instruction(const uint8_t *code, const uint8_t *end,
                                                    struct op_instruction *decoded)
{
    return decode(code, end, false, decoded);
}

bool op_decode_i386_instruction(const uint8_t *code, const uint8_t *end,
                                struct op_instruction *decoded)
{
    return decode(code, end, true, decoded);
}
