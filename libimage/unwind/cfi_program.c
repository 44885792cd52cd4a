/*
 * Runs a function's call frame program once, and turns each of its rows into a rule.
 *
 * libdw can answer for one address, but runs the program from its start and allocates each time.
 * Asking it for every row is many times slower (tests/bench/stacks.bench.py), while samples wait.
 * It is our second opinion instead: a test compares the two at every row.
 */
#include "libimage/unwind/cfi_program.h"

#include <dwarf.h>

/* Compilers nest DW_CFA_remember_state one deep. Past this depth the code is opaque. */
#define REMEMBERED_LIMIT 16
/* A PLT's one expression becomes two rules for each stub. A larger PLT gets no rules from it. */
#define STUB_BYTES_LIMIT (16u << 20)
#define STUB_SIZE 16

enum column {
    RETURN_ADDRESS,
    STACK_POINTER,
    FIRST_ANCHOR,
    COLUMN_COUNT = FIRST_ANCHOR + OP_UNWIND_ANCHORS
};

struct row {
    struct op_unwind_place cfa, columns[COLUMN_COUNT];
    int32_t cfa_addend;
    uint8_t stub_push_end; /* if not 0: from this byte of each stub on, one more word is pushed */
    bool is_root;
};

struct interpreter {
    const struct op_cfi *cfi;
    const struct op_fde *fde;
    struct op_unwind_builder *builder;
    uint64_t start, size, done;
    struct row row, initial, remembered[REMEMBERED_LIMIT];
    size_t remembered_count;
};

static const struct op_unwind_place unknown = {.how = OP_UNWIND_UNKNOWN};

static struct op_unwind_place from_cfa(enum op_unwind_how how, int64_t offset)
{
    if (offset != (int32_t)offset)
        return unknown;
    return (struct op_unwind_place){.how = how, .base = OP_UNWIND_CFA, .offset = (int32_t)offset};
}

static struct op_unwind_place from_register(enum op_unwind_how how, uint64_t number, int64_t offset)
{
    if (number >= OP_UNWIND_REGISTERS || offset != (int32_t)offset)
        return unknown;
    return (struct op_unwind_place){.how = how, .base = (uint8_t)number, .offset = (int32_t)offset};
}

/*
 * Expressions are recognized, not evaluated, which keeps a step down to a few loads. The shapes are
 * those of PLTs, signal trampolines, realigned stacks and OpenSSL's assembly.
 */

static bool accept_operator(struct op_cursor *expression, uint8_t code)
{
    if (!op_cursor_left(expression) || *expression->next != code)
        return false;
    op_cursor_u8(expression);
    return true;
}

static struct op_unwind_place read_register_term(struct op_cursor *expression)
{
    unsigned number = op_cursor_u8(expression) - (unsigned)DW_OP_breg0;
    int64_t offset = op_cursor_sleb(expression);
    return expression->failed ? unknown : from_register(OP_UNWIND_VALUE, number, offset);
}

/* Reads what follows SP + N in a PLT: + ((PC & 15) >= LIMIT) * word. Returns LIMIT, or 0. */
static uint8_t read_stub_term(const struct op_cfi *cfi, struct op_cursor expression)
{
    struct op_unwind_place pc = read_register_term(&expression);
    if (!pc.how || pc.base != cfi->cie.return_column || pc.offset ||
        !accept_operator(&expression, DW_OP_lit0 + STUB_SIZE - 1) ||
        !accept_operator(&expression, DW_OP_and))
        return 0;
    unsigned threshold = op_cursor_u8(&expression) - (unsigned)DW_OP_lit0;
    bool matches = threshold < STUB_SIZE && accept_operator(&expression, DW_OP_ge) &&
                   accept_operator(&expression, DW_OP_lit0 + __builtin_ctz(cfi->word_size)) &&
                   accept_operator(&expression, DW_OP_shl) &&
                   accept_operator(&expression, DW_OP_plus);
    return matches && !op_cursor_left(&expression) ? (uint8_t)threshold : 0;
}

static void define_cfa(struct row *row, struct op_unwind_place cfa)
{
    row->cfa = cfa;
    row->cfa_addend = 0;
    row->stub_push_end = 0;
}

static void define_cfa_by_expression(const struct op_cfi *cfi, struct row *row,
                                     struct op_cursor expression)
{
    define_cfa(row, read_register_term(&expression));
    if (!row->cfa.how || !op_cursor_left(&expression))
        return;
    row->stub_push_end = read_stub_term(cfi, expression);
    if (row->stub_push_end)
        return;

    bool matches = true;
    row->cfa.how = OP_UNWIND_SAVED;
    if (!accept_operator(&expression, DW_OP_deref)) {
        struct op_unwind_place index = read_register_term(&expression);
        matches = index.how && !index.offset && accept_operator(&expression, DW_OP_lit8) &&
                  accept_operator(&expression, DW_OP_mul) &&
                  accept_operator(&expression, DW_OP_plus) &&
                  accept_operator(&expression, DW_OP_deref);
        row->cfa.how = OP_UNWIND_INDEXED;
        row->cfa.index = index.base;
    }
    uint64_t addend =
        accept_operator(&expression, DW_OP_plus_uconst) ? op_cursor_uleb(&expression) : 0;
    if (matches && addend <= INT32_MAX && !expression.failed && !op_cursor_left(&expression))
        row->cfa_addend = (int32_t)addend;
    else
        define_cfa(row, unknown);
}

static struct op_unwind_place place_by_expression(enum op_unwind_how how,
                                                  struct op_cursor expression)
{
    struct op_unwind_place place = read_register_term(&expression);
    if (!place.how || op_cursor_left(&expression))
        return unknown;
    place.how = how;
    return place;
}

/* Returns COLUMN_COUNT for a register that a walk does not follow. */
static size_t column_of(const struct interpreter *in, uint64_t number)
{
    const struct op_unwind_machine *machine = in->builder->machine;
    if (number == in->cfi->cie.return_column)
        return RETURN_ADDRESS;
    if (number == machine->stack_pointer)
        return STACK_POINTER;
    size_t anchor = 0;
    while (anchor < OP_UNWIND_ANCHORS && number != machine->anchors[anchor])
        anchor++;
    return FIRST_ANCHOR + anchor;
}

static void set_register(struct interpreter *in, uint64_t number, struct op_unwind_place place)
{
    size_t column = column_of(in, number);
    if (column < COLUMN_COUNT)
        in->row.columns[column] = place;
    if (column == RETURN_ADDRESS)
        in->row.is_root = false;
}

static void restore_register(struct interpreter *in, uint64_t number)
{
    size_t column = column_of(in, number);
    if (column < COLUMN_COUNT)
        in->row.columns[column] = in->initial.columns[column];
    if (column == RETURN_ADDRESS)
        in->row.is_root = in->initial.is_root;
}

static struct op_unwind_rule rule_of(const struct op_cie *cie, const struct row *row)
{
    if (row->is_root)
        return (struct op_unwind_rule){.kind = OP_UNWIND_ROOT};
    const struct op_unwind_place *sp = &row->columns[STACK_POINTER];
    bool switches_stacks = sp->how != OP_UNWIND_VALUE || sp->base != OP_UNWIND_CFA || sp->offset;
    if (!row->cfa.how || !row->columns[RETURN_ADDRESS].how || (switches_stacks && !cie->is_signal))
        return (struct op_unwind_rule){.kind = OP_UNWIND_OPAQUE};

    struct op_unwind_rule rule = {
        .kind = cie->is_signal ? OP_UNWIND_SIGNAL : OP_UNWIND_CALLED,
        .cfa = row->cfa,
        .cfa_addend = row->cfa_addend,
        .return_address = row->columns[RETURN_ADDRESS],
    };
    memcpy(rule.anchors, &row->columns[FIRST_ANCHOR], sizeof rule.anchors);
    return rule;
}

static void add_stub_rules(struct interpreter *in, const struct op_unwind_rule *rule,
                           uint64_t until)
{
    struct op_unwind_rule pushed = *rule;
    if (__builtin_add_overflow(rule->cfa.offset, in->builder->machine->word_size,
                               &pushed.cfa.offset))
        return;
    for (uint64_t at = in->done, next; at < until && !in->builder->status; at = next) {
        uint64_t byte = (in->fde->address + at) % STUB_SIZE;
        bool has_pushed = byte >= in->row.stub_push_end;
        next = OP_MIN(until, at - byte + (has_pushed ? STUB_SIZE : in->row.stub_push_end));
        op_unwind_builder_add(in->builder, in->start + at, in->start + next,
                              has_pushed ? &pushed : rule);
    }
}

/* Ends the current row after `distance` bytes of code. */
static void advance(struct interpreter *in, uint64_t distance)
{
    uint64_t until = in->done + OP_MIN(distance, in->size - in->done);
    struct op_unwind_rule rule = rule_of(&in->cfi->cie, &in->row);
    if (!in->row.stub_push_end || rule.kind != OP_UNWIND_CALLED)
        op_unwind_builder_add(in->builder, in->start + in->done, in->start + until, &rule);
    else if (in->size <= STUB_BYTES_LIMIT)
        add_stub_rules(in, &rule, until);
    in->done = until;
}

static int64_t scaled(const struct interpreter *in, uint64_t factored)
{
    return (int64_t)(factored * (uint64_t)in->cfi->cie.data_factor);
}

static struct op_cursor read_block(struct op_cursor *program)
{
    return op_cursor_take(program, op_cursor_uleb(program));
}

/* Runs an instruction whose first operand is the register that it describes. */
static void describe_register(struct interpreter *in, uint8_t opcode, struct op_cursor *program)
{
    uint64_t number = op_cursor_uleb(program);
    struct op_unwind_place place = unknown;
    switch (opcode) {
    case DW_CFA_restore_extended:
        restore_register(in, number);
        return;
    case DW_CFA_undefined:
        set_register(in, number, unknown);
        in->row.is_root |= number == in->cfi->cie.return_column;
        return;
    case DW_CFA_same_value:
        place = number == in->builder->machine->stack_pointer
                    ? from_cfa(OP_UNWIND_VALUE, 0)
                    : from_register(OP_UNWIND_VALUE, number, 0);
        break;
    case DW_CFA_register:
        place = from_register(OP_UNWIND_VALUE, op_cursor_uleb(program), 0);
        break;
    case DW_CFA_offset_extended:
        place = from_cfa(OP_UNWIND_SAVED, scaled(in, op_cursor_uleb(program)));
        break;
    case DW_CFA_offset_extended_sf:
        place = from_cfa(OP_UNWIND_SAVED, scaled(in, (uint64_t)op_cursor_sleb(program)));
        break;
    case DW_CFA_GNU_negative_offset_extended:
        place = from_cfa(OP_UNWIND_SAVED, scaled(in, -op_cursor_uleb(program)));
        break;
    case DW_CFA_val_offset:
        place = from_cfa(OP_UNWIND_VALUE, scaled(in, op_cursor_uleb(program)));
        break;
    case DW_CFA_val_offset_sf:
        place = from_cfa(OP_UNWIND_VALUE, scaled(in, (uint64_t)op_cursor_sleb(program)));
        break;
    case DW_CFA_expression:
        place = place_by_expression(OP_UNWIND_SAVED, read_block(program));
        break;
    case DW_CFA_val_expression:
        place = place_by_expression(OP_UNWIND_VALUE, read_block(program));
        break;
    default:
        op_cursor_fail(program);
    }
    set_register(in, number, place);
}

static void describe_cfa(struct interpreter *in, uint8_t opcode, struct op_cursor *program)
{
    bool sets_register = opcode != DW_CFA_def_cfa_offset && opcode != DW_CFA_def_cfa_offset_sf;
    bool sets_offset = opcode != DW_CFA_def_cfa_register;
    bool is_factored = opcode == DW_CFA_def_cfa_sf || opcode == DW_CFA_def_cfa_offset_sf;
    struct op_unwind_place old = in->row.cfa;

    uint64_t number = sets_register ? op_cursor_uleb(program) : old.base;
    int64_t offset = old.offset;
    if (sets_offset)
        offset = is_factored ? scaled(in, (uint64_t)op_cursor_sleb(program))
                             : (int64_t)op_cursor_uleb(program);
    /* The register or the offset alone can be replaced only if the CFA was their plain sum. */
    bool valid = (sets_register && sets_offset) || old.how == OP_UNWIND_VALUE;
    define_cfa(&in->row, valid ? from_register(OP_UNWIND_VALUE, number, offset) : unknown);
}

static void execute(struct interpreter *in, struct op_cursor *program)
{
    const struct op_cie *cie = &in->cfi->cie;
    uint8_t opcode = op_cursor_u8(program), operand = opcode & 0x3f;
    switch (opcode & 0xc0 ? opcode & 0xc0 : opcode) {
    case DW_CFA_advance_loc:
        advance(in, operand * cie->code_factor);
        break;
    case DW_CFA_advance_loc1:
        advance(in, op_cursor_u8(program) * cie->code_factor);
        break;
    case DW_CFA_advance_loc2:
        advance(in, op_cursor_u16(program) * cie->code_factor);
        break;
    case DW_CFA_advance_loc4:
        advance(in, op_cursor_u32(program) * cie->code_factor);
        break;
    case DW_CFA_set_loc: {
        uint64_t at = op_cfi_pointer(in->cfi, program, cie->address_encoding) - in->fde->address;
        if (program->failed || at < in->done || at > in->fde->size)
            op_cursor_fail(program);
        else
            advance(in, at - in->done);
        break;
    }
    case DW_CFA_offset:
        set_register(in, operand, from_cfa(OP_UNWIND_SAVED, scaled(in, op_cursor_uleb(program))));
        break;
    case DW_CFA_restore:
        restore_register(in, operand);
        break;
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
    case DW_CFA_def_cfa_register:
    case DW_CFA_def_cfa_offset:
    case DW_CFA_def_cfa_offset_sf:
        describe_cfa(in, opcode, program);
        break;
    case DW_CFA_def_cfa_expression:
        define_cfa_by_expression(in->cfi, &in->row, read_block(program));
        break;
    case DW_CFA_remember_state:
        if (in->remembered_count < REMEMBERED_LIMIT)
            in->remembered[in->remembered_count++] = in->row;
        else
            op_cursor_fail(program);
        break;
    case DW_CFA_restore_state:
        if (in->remembered_count)
            in->row = in->remembered[--in->remembered_count];
        else
            op_cursor_fail(program);
        break;
    case DW_CFA_GNU_args_size:
        op_cursor_uleb(program);
        break;
    case DW_CFA_GNU_window_save: /* on Arm, toggles signing; a walk strips every signature */
    case DW_CFA_nop:
        break;
    default:
        describe_register(in, opcode, program);
    }
}

static bool execute_all(struct interpreter *in, struct op_cursor program)
{
    while (op_cursor_left(&program) && in->done < in->size)
        execute(in, &program);
    return !program.failed;
}

void op_cfi_run(const struct op_cfi *cfi, const struct op_fde *fde, uint64_t start, uint64_t end,
                struct op_unwind_builder *builder)
{
    struct interpreter in = {
        .cfi = cfi, .fde = fde, .builder = builder, .start = start, .size = end - start};
    const struct op_unwind_machine *machine = builder->machine;
    in.row.columns[STACK_POINTER] = from_cfa(OP_UNWIND_VALUE, 0);
    if (machine->has_link_register)
        in.row.columns[RETURN_ADDRESS] = from_register(OP_UNWIND_VALUE, cfi->cie.return_column, 0);
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        in.row.columns[FIRST_ANCHOR + i] = from_register(OP_UNWIND_VALUE, machine->anchors[i], 0);

    in.initial = in.row;
    bool intact = execute_all(&in, cfi->cie.program);
    in.initial = in.row;
    if (!intact || !execute_all(&in, fde->program))
        in.row = (struct row){0};
    advance(&in, UINT64_MAX);
}
