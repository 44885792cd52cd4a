/*
 * HotSpot exports tables that give the offsets of its structures' fields, their sizes, and the
 * addresses of its static variables, all by name. This reads from them what the inspector needs.
 */
#ifndef LIBRUNTIME_JAVA_TABLES_H
#define LIBRUNTIME_JAVA_TABLES_H

#include "libimage/elf/elf.h"
#include "libruntime/inspect/memory.h"

/* The value of a field that this version of HotSpot does not have. */
#define OP_HOTSPOT_ABSENT UINT64_MAX

enum {
    OP_HOTSPOT_SYMBOL_COUNT = 10,
    /* HotSpot splits its code cache into at most four heaps. Code in further ones is not named. */
    OP_HOTSPOT_HEAP_LIMIT = 8,
};

/* The link-time addresses of the variables that lead to the tables. */
struct __attribute__((may_alias)) op_hotspot_file {
    uint64_t symbols[OP_HOTSPOT_SYMBOL_COUNT];
    uint64_t stub_list; /* StubCodeDesc::_list, or 0 in a stripped file */
};

/* Each member is a field's offset, a type's size, or the address of a static variable. */
struct op_hotspot_fields {
    struct {
        uint64_t major, minor, security;
    } version;
    struct {
        uint64_t all, count, size, name, address;
    } flag;
    struct {
        uint64_t heaps, low, high, call_stub_return, interpreter;
    } code;
    struct {
        uint64_t length, data;
    } array;
    struct {
        uint64_t memory, segment_map, segment_shift, low, high, block_size, block_used;
    } heap;
    struct {
        uint64_t buffer, limit, end, codelet_size, codelet_description;
    } queue;
    struct {
        uint64_t name, frame_size, data_offset, code_begin, code_end, code_offset;
        uint64_t mutable_data, relocation_size;
    } blob;
    struct {
        uint64_t method, compile_id, original_pc_offset, stub_offset, osr_entry;
        uint64_t verified_entry, verified_entry_offset;
        uint64_t deopt_handler, deopt_mh_handler, deopt_offset, deopt_mh_offset;
        uint64_t scopes, scopes_offset, pcs_offset, dependencies_offset, metadata_offset;
        uint64_t immutable_data, immutable_size;
    } nmethod;
    struct {
        uint64_t size, offset, scope;
    } pc;
    struct {
        uint64_t constant, header_size, words, pool, flags, code_size, name, signature;
    } method;
    struct {
        uint64_t size, holder, cache, source_file;
    } pool;
    struct {
        uint64_t name, source_file;
    } class;
    struct {
        uint64_t length, body;
    } symbol;
};

/* What the sandbox keeps of one JVM. */
struct op_hotspot {
    struct op_hotspot_fields fields;
    uint32_t major;     /* the version */
    uint64_t stub_list; /* the variable's address in the process, or 0 */
    unsigned segment_shift;
    struct op_hotspot_heap {
        uint64_t start, end, segment_map;
    } heaps[OP_HOTSPOT_HEAP_LIMIT];
};

int op_hotspot_find_tables(struct op_elf *elf, struct op_hotspot_file *file,
                           struct op_error *error);
/* Returns false if the tables cannot be read, as before the library has been initialised. */
bool op_hotspot_read_tables(const struct op_hotspot_file *file, uint64_t bias,
                            struct op_memory *memory, struct op_hotspot_fields *fields);
/* Fails, and names it, if a field that the inspector needs is absent. */
int op_hotspot_check_fields(const struct op_hotspot_fields *fields, struct op_error *error);

#endif
