"""Prints what print_layout.c does, from debug information: gdb -batch -x THIS PYTHON."""

import gdb


def find_type(*names):
    for name in names:
        try:
            return gdb.lookup_type(name).strip_typedefs()
        except gdb.error:
            continue
    return None


def bits(structure, path):
    total = 0
    for name in path.split("."):
        field = next((each for each in structure.fields() if each.name == name), None)
        if field is None:
            return None
        total, structure = total + field.bitpos, field.type.strip_typedefs()
    return total


def offset(structure, *paths):
    """Returns the offset of the first of these fields that the structure has, or 0."""
    found = [bits(structure, path) for path in paths] if structure else []
    return next((each // 8 for each in found if each is not None), 0)


runtime, interpreter = find_type("_PyRuntimeState"), find_type("struct _is")
thread, cframe = find_type("struct _ts"), find_type("struct _PyCFrame", "struct _cframe")
frame, code = find_type("struct _PyInterpreterFrame", "struct _frame"), find_type("PyCodeObject")
data, string = find_type("PyBytesObject"), find_type("PyASCIIObject")

for member, value in {
    "runtime_interpreters": offset(runtime, "interpreters.head"),
    "interpreter_next": offset(interpreter, "next"),
    "interpreter_threads": offset(interpreter, "tstate_head", "threads.head"),
    "thread_next": offset(thread, "next"),
    "thread_interpreter": offset(thread, "interp"),
    "thread_id": offset(thread, "thread_id"),
    "thread_frame": offset(thread, "frame", "current_frame"),
    "thread_cframe": offset(thread, "cframe"),
    "cframe_frame": offset(cframe, "current_frame"),
    "cframe_previous": offset(cframe, "previous"),
    "frame_previous": offset(frame, "previous", "f_back"),
    "frame_code": offset(frame, "f_code", "f_executable"),
    "frame_position": offset(frame, "f_lasti", "prev_instr", "instr_ptr"),
    "frame_entry": offset(frame, "is_entry", "owner"),
    "frame_copy": offset(frame, "tlbc_index"),
    "code_first_line": offset(code, "co_firstlineno"),
    "code_version": offset(code, "co_version"),
    "code_file": offset(code, "co_filename"),
    "code_name": offset(code, "co_qualname", "co_name"),
    "code_lines": offset(code, "co_linetable", "co_lnotab"),
    "code_copies": offset(code, "co_tlbc"),
    "code_bytecode": offset(code, "co_code_adaptive"),
    "bytes_length": offset(data, "ob_base.ob_size"),
    "bytes_data": offset(data, "ob_sval"),
    "string_length": offset(string, "length"),
    "string_state": offset(string, "state"),
    "string_kind_bit": bits(string, "state.kind") - bits(string, "state"),
    "string_ascii_data": string.sizeof,
    "string_compact_data": find_type("PyCompactUnicodeObject").sizeof,
}.items():
    print(member, value)
