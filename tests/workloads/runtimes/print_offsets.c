/*
 * print_offsets FILE
 *
 * Prints what the inspector of PHP or Ruby takes the layout of this build to be, one line for each
 * field, as C: the tests compile it against the build's own headers. For Ruby it also prints where
 * it has found two functions, as comments.
 */
#include <stdio.h>

#include "libruntime/php/inspector.h"
#include "libruntime/php/layout.h"
#include "libruntime/ruby/inspector.h"
#include "libruntime/ruby/layout.h"
#include "libruntime/ruby/machine_code.h"

static void field(const char *type, const char *name, uint64_t offset)
{
    printf("FIELD(%s, %s, %llu)\n", type, name, (unsigned long long)offset);
}

static void value(const char *expression, uint64_t number)
{
    printf("VALUE_OF(%s, %llu)\n", expression, (unsigned long long)number);
}

static void print_php(struct op_elf *elf, const struct op_runtime_file *file)
{
    struct op_php_layout layout;
    struct op_elf_symbol globals = {0};
    memcpy(&layout, file->words, sizeof layout);
    op_elf_find_symbol(elf, "executor_globals", &globals);
    field("zend_executor_globals", "current_execute_data", layout.current_frame - globals.address);
    field("zend_execute_data", "opline", OP_PHP_FRAME_INSTRUCTION);
    field("zend_execute_data", "return_value", OP_PHP_FRAME_GENERATOR);
    field("zend_execute_data", "func", OP_PHP_FRAME_FUNCTION);
    field("zend_execute_data", "This.value.obj", OP_PHP_FRAME_OBJECT);
    field("zend_execute_data", "This.u1.type_info", OP_PHP_FRAME_FLAGS);
    field("zend_execute_data", "prev_execute_data", OP_PHP_FRAME_CALLER);
    field("zend_function", "common.type", OP_PHP_FUNCTION_TYPE);
    field("zend_function", "common.fn_flags", OP_PHP_FUNCTION_FLAGS);
    field("zend_function", "common.function_name", OP_PHP_FUNCTION_NAME);
    field("zend_function", "common.scope", OP_PHP_FUNCTION_CLASS);
    field("zend_op_array", "last", layout.function_instruction_count);
    field("zend_op_array", "opcodes", layout.function_instructions);
    field("zend_op_array", "filename", layout.function_file);
    field("zend_op_array", "line_start", layout.function_first_line);
    field("zend_class_entry", "name", OP_PHP_CLASS_NAME);
    field("zend_op", "lineno", OP_PHP_INSTRUCTION_LINE);
    field("zend_string", "h", OP_PHP_STRING_HASH);
    field("zend_string", "len", OP_PHP_STRING_LENGTH);
    field("zend_string", "val", OP_PHP_STRING_DATA);
    field("zend_generator", "execute_data", OP_PHP_GENERATOR_FRAME);
    field("zend_generator", "node.parent", OP_PHP_GENERATOR_PARENT);
    field("zend_generator", "node.children", OP_PHP_GENERATOR_CHILD_COUNT);
    field("zend_generator",
          file->version[2] == '0' ? "node.child.single.child" : "node.child.single",
          layout.generator_child);
    value("sizeof(zend_op)", OP_PHP_INSTRUCTION_SIZE);
    value("IS_OBJECT", OP_PHP_HAS_OBJECT);
    value("ZEND_CALL_TOP", OP_PHP_CALLED_FROM_C);
    value("ZEND_CALL_GENERATOR", OP_PHP_CALL_OF_GENERATOR);
    value("ZEND_INTERNAL_FUNCTION", OP_PHP_TYPE_INTERNAL);
    value("ZEND_USER_FUNCTION", OP_PHP_TYPE_USER);
    value("ZEND_EVAL_CODE", OP_PHP_TYPE_EVAL);
    value("ZEND_ACC_CALL_VIA_TRAMPOLINE", OP_PHP_IS_TRAMPOLINE);
}

static void print_ruby(struct op_elf *elf, const struct op_runtime_file *file)
{
    static const char body[] = "struct rb_iseq_constant_body";
    struct op_ruby_layout layout;
    memcpy(&layout, file->words, sizeof layout);
    field("struct rb_execution_context_struct", "vm_stack", OP_RUBY_CONTEXT_STACK);
    field("struct rb_execution_context_struct", "vm_stack_size", OP_RUBY_CONTEXT_STACK_WORDS);
    field("struct rb_execution_context_struct", "cfp", OP_RUBY_CONTEXT_FRAME);
    field("struct rb_execution_context_struct", "thread_ptr", OP_RUBY_CONTEXT_THREAD);
    field("struct rb_thread_struct", "ec", layout.thread_context);
    field("rb_control_frame_t", "pc", OP_RUBY_FRAME_PC);
    field("rb_control_frame_t", "iseq", OP_RUBY_FRAME_ISEQ);
    field("rb_control_frame_t", "ep", OP_RUBY_FRAME_ENVIRONMENT);
    field("struct rb_iseq_struct", "body", OP_RUBY_ISEQ_BODY);
    field(body, "iseq_size", OP_RUBY_BODY_WORD_COUNT);
    field(body, "iseq_encoded", OP_RUBY_BODY_WORDS);
    field(body, "location.pathobj", OP_RUBY_BODY_PATH);
    field(body, "location.label", OP_RUBY_BODY_LABEL);
    field(body, "location.first_lineno", OP_RUBY_BODY_FIRST_LINE);
    field(body, "insns_info", layout.body_lines);
    field("rb_callable_method_entry_t", "defined_class", OP_RUBY_METHOD_CLASS);
    field("rb_callable_method_entry_t", "def", OP_RUBY_METHOD_DEFINITION);
    field("struct rb_method_definition_struct", "original_id", OP_RUBY_DEFINITION_ID);
    value("sizeof(rb_control_frame_t)", layout.frame_size);
    value("VM_ENV_FLAG_LOCAL", OP_RUBY_IS_OUTERMOST_ENVIRONMENT);
    value("VM_FRAME_MAGIC_CFUNC", OP_RUBY_FRAME_OF_C_METHOD);

    uint64_t interpreter = op_ruby_find_interpreter(elf);
    printf("// %016llx vm_exec_core\n", (unsigned long long)interpreter);
    printf("// %016llx rb_vm_exec\n", (unsigned long long)op_ruby_find_vm_exec(elf, interpreter));
}

int main(int argc, char **argv)
{
    struct op_error error = {.text = "usage: print_offsets FILE"};
    struct op_runtime_file file = {0};
    struct op_elf_symbol symbol;
    struct op_elf *elf = NULL;
    bool failed = argc != 2 || op_elf_open_path(argv[1], &elf, &error);
    if (!failed) {
        bool is_php = !op_elf_find_symbol(elf, op_php_inspector.symbol, &symbol);
        failed = (is_php ? op_php_inspector : op_ruby_inspector).recognise(elf, &file, &error);
        if (!failed)
            (is_php ? print_php : print_ruby)(elf, &file);
    }
    if (failed)
        fprintf(stderr, "%s\n", error.text);
    op_elf_close(elf);
    return failed;
}
