/*
 * A JVMTI agent that writes a JVM's compiled methods, with their lines and inlining, its stubs and
 * its unloads to a jitdump. HotSpot reports a method from a queue, when it may have run already, so
 * every load says that it is late. Nothing here may stop the JVM: what fails goes unnamed.
 */
#include <jvmti.h>
#include <jvmticmlr.h>
#include <stdatomic.h>
#include <stdio.h>

#include "client/opagent/dump_writer.h"
#include "libutil/array.h"
#include "libutil/java_name.h"
#include "libutil/table.h"

struct method {
    struct op_buffer name_text, file_text;
    const char *name, *file; /* the file is NULL if unknown */
    jvmtiLineNumberEntry *lines;
    jint line_count;
};

/* One compiled method, while it is being described. */
struct compilation {
    jvmtiEnv *jvmti;
    struct op_table methods; /* by id */
    OP_ARRAY(struct op_dump_row) rows;
    size_t last_stack; /* where the latest address's rows begin */
};

static void release(jvmtiEnv *jvmti, void *memory)
{
    if (memory)
        (*jvmti)->Deallocate(jvmti, memory);
}

static void describe(jvmtiEnv *jvmti, jmethodID id, struct method *method)
{
    char *name = NULL, *signature = NULL, *class_signature = NULL, *file = NULL;
    jclass class;
    if (!(*jvmti)->GetMethodName(jvmti, id, &name, &signature, NULL) &&
        !(*jvmti)->GetMethodDeclaringClass(jvmti, id, &class) &&
        !(*jvmti)->GetClassSignature(jvmti, class, &class_signature, NULL)) {
        op_java_method_name(&method->name_text, class_signature, name, signature);
        if (!(*jvmti)->GetSourceFileName(jvmti, class, &file))
            op_java_source_path(&method->file_text, class_signature, file);
        if ((*jvmti)->GetLineNumberTable(jvmti, id, &method->line_count, &method->lines))
            method->line_count = 0;
    }
    method->name =
        method->name_text.size ? op_buffer_text(&method->name_text) : "(unloaded method)";
    method->file = method->file_text.size ? op_buffer_text(&method->file_text) : NULL;
    release(jvmti, name);
    release(jvmti, signature);
    release(jvmti, class_signature);
    release(jvmti, file);
}

/* NULL when memory runs out. */
static const struct method *method_of(struct compilation *compilation, jmethodID id)
{
    struct method *method = op_table_get_pointer(&compilation->methods, (uintptr_t)id, 0);
    if (method || !(method = calloc(1, sizeof *method)))
        return method;
    if (op_table_put(&compilation->methods, (uintptr_t)id, 0, (uintptr_t)method)) {
        free(method);
        return NULL;
    }
    describe(compilation->jvmti, id, method);
    return method;
}

static void free_compilation(struct compilation *compilation)
{
    struct method *method;
    for (size_t position = 0; (method = op_table_next_pointer(&compilation->methods, &position));) {
        op_buffer_free(&method->name_text);
        op_buffer_free(&method->file_text);
        release(compilation->jvmti, method->lines);
        free(method);
    }
    op_table_free(&compilation->methods);
    OP_ARRAY_FREE(&compilation->rows);
}

/* A method's entry has the bytecode index -1. The table need not be sorted. */
static uint32_t line_at(const struct method *method, jlocation index)
{
    const jvmtiLineNumberEntry *best = NULL;
    for (jint i = 0; i < method->line_count; i++) {
        const jvmtiLineNumberEntry *entry = &method->lines[i];
        if (entry->start_location <= OP_MAX(index, 0) &&
            (!best || entry->start_location > best->start_location))
            best = entry;
    }
    return best ? (uint32_t)best->line_number : 0;
}

static bool same_places(const struct op_dump_row *a, const struct op_dump_row *b, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (a[i].line != b[i].line || a[i].file != b[i].file || a[i].function != b[i].function)
            return false;
    }
    return true;
}

/* Adds the frames, innermost first, of the code from `address` on, unless nothing changes there. */
static void add_stack(struct compilation *compilation, const void *address,
                      const PCStackInfo *stack)
{
    size_t begin = compilation->rows.count, depth = (size_t)OP_MAX(stack->numstackframes, 0);
    for (size_t i = 0; i < depth; i++) {
        const struct method *method = method_of(compilation, stack->methods[i]);
        struct op_dump_row *row = method ? OP_ARRAY_PUSH(&compilation->rows) : NULL;
        if (!row) {
            compilation->rows.count = begin;
            return;
        }
        *row = (struct op_dump_row){(uintptr_t)address, line_at(method, stack->bcis[i]),
                                    method->file, i + 1 < depth ? method->name : NULL};
    }
    const struct op_dump_row *rows = compilation->rows.items;
    if (!depth || (begin - compilation->last_stack == depth &&
                   same_places(rows + compilation->last_stack, rows + begin, depth)))
        compilation->rows.count = begin;
    else
        compilation->last_stack = begin;
}

/* HotSpot gives each stack with the address at which its instructions end. */
static bool add_inlining(struct compilation *compilation, const void *code,
                         const void *compile_info)
{
    const jvmtiCompiledMethodLoadRecordHeader *header = compile_info;
    while (header && header->kind != JVMTI_CMLR_INLINE_INFO)
        header = header->next;
    if (!header)
        return false;
    const jvmtiCompiledMethodLoadInlineRecord *record = (const void *)header;
    const char *start = code;
    for (jint i = 0; i < record->numpcs; i++) {
        if ((const char *)record->pcinfo[i].pc > start) {
            add_stack(compilation, start, &record->pcinfo[i]);
            start = record->pcinfo[i].pc;
        }
    }
    return true;
}

/* This is the fallback for a JVM that tells nothing of inlining. */
static void add_locations(struct compilation *compilation, jmethodID id,
                          const jvmtiAddrLocationMap *map, jint count)
{
    for (jint i = 0; map && i < count; i++) {
        jint index = (jint)map[i].location;
        if (i + 1 == count || map[i + 1].start_address != map[i].start_address)
            add_stack(compilation, map[i].start_address,
                      &(PCStackInfo){.numstackframes = 1, .methods = &id, .bcis = &index});
    }
}

static void JNICALL on_load(jvmtiEnv *jvmti, jmethodID id, jint size, const void *code,
                            jint map_length, const jvmtiAddrLocationMap *map,
                            const void *compile_info)
{
    struct compilation compilation = {.jvmti = jvmti};
    const struct method *method = method_of(&compilation, id);
    if (method) {
        if (!add_inlining(&compilation, code, compile_info))
            add_locations(&compilation, id, map, map_length);
        struct op_dump_source source = {.announced_late = true,
                                        .file = method->file,
                                        .line = line_at(method, 0),
                                        .rows = compilation.rows.items,
                                        .row_count = compilation.rows.count};
        op_dump_load(method->name, (uintptr_t)code, code, (uint32_t)size, &source);
    }
    free_compilation(&compilation);
}

static void JNICALL on_unload(jvmtiEnv *jvmti, jmethodID id, const void *code)
{
    (void)jvmti, (void)id;
    op_dump_unload((uintptr_t)code);
}

static void JNICALL on_stub(jvmtiEnv *jvmti, const char *name, const void *code, jint size)
{
    (void)jvmti;
    op_dump_load(name ? name : "stub", (uintptr_t)code, code, (uint32_t)size,
                 &(struct op_dump_source){.announced_late = true});
}

/* The JVM does not report what it compiles while it starts, so we ask for that now. */
static void JNICALL on_started(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread)
{
    (void)jni, (void)thread;
    (*jvmti)->GenerateEvents(jvmti, JVMTI_EVENT_COMPILED_METHOD_LOAD);
}

static bool subscribe(jvmtiEnv *jvmti)
{
    static const jvmtiEvent events[] = {JVMTI_EVENT_COMPILED_METHOD_LOAD,
                                        JVMTI_EVENT_COMPILED_METHOD_UNLOAD,
                                        JVMTI_EVENT_DYNAMIC_CODE_GENERATED, JVMTI_EVENT_VM_INIT};
    jvmtiCapabilities needed = {.can_generate_compiled_method_load_events = 1};
    jvmtiCapabilities optional = {.can_get_source_file_name = 1, .can_get_line_numbers = 1};
    jvmtiEventCallbacks callbacks = {.CompiledMethodLoad = on_load,
                                     .CompiledMethodUnload = on_unload,
                                     .DynamicCodeGenerated = on_stub,
                                     .VMInit = on_started};
    (*jvmti)->AddCapabilities(jvmti, &optional);
    if ((*jvmti)->AddCapabilities(jvmti, &needed) ||
        (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks))
        return false;
    for (size_t i = 0; i < OP_COUNT_OF(events); i++) {
        if ((*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, events[i], NULL))
            return false;
    }
    return true;
}

static jint start(JavaVM *vm, bool running)
{
    /* The agent may be named twice, or attached to a JVM that has it. */
    static atomic_bool started;
    if (atomic_exchange(&started, true))
        return JNI_OK;

    jvmtiEnv *jvmti;
    int status = op_dump_open();
    if (status || (*vm)->GetEnv(vm, (void **)&jvmti, JVMTI_VERSION_1_0) || !subscribe(jvmti)) {
        fprintf(stderr, "jvmti_oprofile: compiled code will have no names: %s%s\n",
                status ? "cannot write a jitdump in JITDUMPDIR or /tmp: " : "",
                status ? strerror(-status) : "this JVM does not report it");
        started = false;
        return JNI_ERR;
    }
    if (running) {
        (*jvmti)->GenerateEvents(jvmti, JVMTI_EVENT_DYNAMIC_CODE_GENERATED);
        (*jvmti)->GenerateEvents(jvmti, JVMTI_EVENT_COMPILED_METHOD_LOAD);
    }
    return JNI_OK;
}

JNIEXPORT jint JNICALL Agent_OnLoad(JavaVM *vm, char *options, void *reserved)
{
    (void)options, (void)reserved;
    start(vm, false);
    return JNI_OK; /* anything else would end the JVM */
}

JNIEXPORT jint JNICALL Agent_OnAttach(JavaVM *vm, char *options, void *reserved)
{
    (void)options, (void)reserved;
    return start(vm, true);
}
