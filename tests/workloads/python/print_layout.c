/* Prints the offsets that we take a CPython to have, for true_layout.py to be compared with. */
#include <stdio.h>

#include "libruntime/python/versions.h"

#define PRINT(member) printf(#member " %u\n", layout.member)

int main(int argc, char **argv)
{
    struct op_elf *elf;
    struct op_error error = {"usage: print_layout PYTHON"};
    struct op_python_layout layout;
    char version[OP_VERSION_SIZE];
    if (argc != 2 || op_elf_open_path(argv[1], &elf, &error) ||
        op_python_find_layout(elf, version, &layout, &error)) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    PRINT(runtime_interpreters), PRINT(interpreter_next), PRINT(interpreter_threads);
    PRINT(thread_next), PRINT(thread_interpreter), PRINT(thread_id), PRINT(thread_frame);
    PRINT(thread_cframe), PRINT(cframe_frame), PRINT(cframe_previous);
    PRINT(frame_previous), PRINT(frame_code), PRINT(frame_position), PRINT(frame_entry);
    PRINT(frame_copy), PRINT(code_first_line), PRINT(code_version), PRINT(code_file);
    PRINT(code_name), PRINT(code_lines), PRINT(code_copies), PRINT(code_bytecode);
    PRINT(bytes_length), PRINT(bytes_data), PRINT(string_length), PRINT(string_state);
    PRINT(string_kind_bit), PRINT(string_ascii_data), PRINT(string_compact_data);
    op_elf_close(elf);
    return 0;
}
