// Prints a line for each field of segtrace-common's `PythonLayout`: its name, its value by the
// headers that this is compiled against, and where `_Py_DebugOffsets` repeats it. -1 means none.

#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>

#define SINCE(minor) (PY_VERSION_HEX >= (0x03000000 | (minor) << 16))

#if SINCE(9)
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#elif SINCE(8)
#include <internal/pycore_pystate.h>
#elif SINCE(7)
#include <internal/pystate.h>
#endif
#if SINCE(14)
#include <internal/pycore_interpframe_structs.h>
#endif
#if SINCE(11)
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif

#define ROW(name, value, described) printf(#name " %ld %ld\n", (long)(value), (long)(described))
#define VALUE(name, value) ROW(name, value, -1)
#define NONE(name) VALUE(name, -1)
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
#if SINCE(13)
#define DESCRIBED(name, value, entry) ROW(name, value, offsetof(_Py_DebugOffsets, entry))
#else
#define DESCRIBED(name, value, entry) VALUE(name, value)
#endif
#define PUBLIC(name, type, member, entry) DESCRIBED(name, offsetof(type, member), entry)

// The lowest bit of a bit field, in the 32-bit word that holds it.
#define BIT(name, type, word, member)        \
    do {                                     \
        type object = {0};                   \
        unsigned bits;                       \
        object.word.member = 1;              \
        memcpy(&bits, &object.word, 4);      \
        VALUE(name, __builtin_ctz(bits));    \
    } while (0)

static void runtime(void) {
#if SINCE(7)
    PUBLIC(runtime_interpreters, _PyRuntimeState, interpreters.head, runtime_state.interpreters_head);
#else
    NONE(runtime_interpreters);
#endif
#if SINCE(9)
    PUBLIC(runtime_finalizing, _PyRuntimeState, _finalizing, runtime_state.finalizing);
#elif SINCE(7)
    FIELD(runtime_finalizing, _PyRuntimeState, finalizing);
#else
    NONE(runtime_finalizing);
#endif
#if SINCE(7) && !SINCE(12)
    FIELD(runtime_current, _PyRuntimeState, gilstate.tstate_current);
#else
    NONE(runtime_current);
#endif

    PUBLIC(interpreter_next, PyInterpreterState, next, interpreter_state.next);
#if SINCE(11)
    PUBLIC(interpreter_threads, PyInterpreterState, threads.head, interpreter_state.threads_head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#if SINCE(12)
    PUBLIC(interpreter_gil, PyInterpreterState, ceval.gil, interpreter_state.ceval_gil);
    FIELD(gil_locked, struct _gil_runtime_state, locked);
    FIELD(gil_holder, struct _gil_runtime_state, last_holder);
#else
    NONE(interpreter_gil), NONE(gil_locked), NONE(gil_holder);
#endif
#ifdef Py_GIL_DISABLED
    FIELD(gil_enabled, struct _gil_runtime_state, enabled);
#else
    NONE(gil_enabled);
#endif
}

static void thread(void) {
    PUBLIC(thread_next, PyThreadState, next, thread_state.next);
    PUBLIC(thread_id, PyThreadState, thread_id, thread_state.thread_id);
#ifdef Py_GIL_DISABLED
    PUBLIC(thread_status, PyThreadState, _status, thread_state.status);
    BIT(status_active_bit, PyThreadState, _status, active);
#else
    NONE(thread_status), NONE(status_active_bit);
#endif
#if SINCE(13)
    PUBLIC(thread_frame, PyThreadState, current_frame, thread_state.current_frame);
    NONE(thread_cframe), NONE(cframe_frame), NONE(cframe_previous);
#elif SINCE(11)
    NONE(thread_frame);
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
#elif SINCE(10)
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(thread_cframe, PyThreadState, cframe);
    NONE(cframe_frame);
    FIELD(cframe_previous, CFrame, previous);
#else
    FIELD(thread_frame, PyThreadState, frame);
    NONE(thread_cframe), NONE(cframe_frame), NONE(cframe_previous);
#endif
}

static void frame(void) {
#if SINCE(13)
    PUBLIC(frame_code, _PyInterpreterFrame, f_executable, interpreter_frame.executable);
    PUBLIC(frame_instruction, _PyInterpreterFrame, instr_ptr, interpreter_frame.instr_ptr);
#elif SINCE(11)
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
#endif
#if SINCE(11)
    PUBLIC(frame_previous, _PyInterpreterFrame, previous, interpreter_frame.previous);
    PUBLIC(frame_owner, _PyInterpreterFrame, owner, interpreter_frame.owner);
    VALUE(owner_generator, FRAME_OWNED_BY_GENERATOR);
#else
    FIELD(frame_previous, PyFrameObject, f_back);
    NONE(frame_owner), NONE(owner_generator);
#endif
#if SINCE(14)
    VALUE(owner_evaluator, FRAME_OWNED_BY_INTERPRETER);
#elif SINCE(12)
    VALUE(owner_evaluator, FRAME_OWNED_BY_CSTACK);
#else
    NONE(owner_evaluator);
#endif
#if SINCE(11) || !SINCE(0)
    NONE(frame_state), NONE(state_running);
#elif SINCE(10)
    // The low byte of -1. `f_state` would not do, as `throw` sets it too.
    FIELD(frame_state, PyFrameObject, f_stackdepth);
    VALUE(state_running, 0xff);
#else
    FIELD(frame_state, PyFrameObject, f_executing);
    VALUE(state_running, 1);
#endif
#if SINCE(14) && defined(Py_GIL_DISABLED)
    PUBLIC(frame_copy_index, _PyInterpreterFrame, tlbc_index, interpreter_frame.tlbc_index);
    PUBLIC(code_copies, PyCodeObject, co_tlbc, code_object.co_tlbc);
    FIELD(copies_entries, _PyCodeArray, entries);
#else
    NONE(frame_copy_index), NONE(code_copies), NONE(copies_entries);
#endif
}

static void objects(void) {
    PUBLIC(object_type, PyObject, ob_type, pyobject.ob_type);
    PUBLIC(object_size, PyVarObject, ob_size, bytes_object.ob_size);
    PUBLIC(bytes_data, PyBytesObject, ob_sval, bytes_object.ob_sval);
    FIELD(type_dict, PyTypeObject, tp_dict);

    DESCRIBED(code_size, sizeof(PyCodeObject), code_object.size);
    PUBLIC(code_name, PyCodeObject, co_name, code_object.name);
    PUBLIC(code_file, PyCodeObject, co_filename, code_object.filename);
    PUBLIC(code_first_line, PyCodeObject, co_firstlineno, code_object.firstlineno);
#if SINCE(10)
    PUBLIC(code_lines, PyCodeObject, co_linetable, code_object.linetable);
#else
    FIELD(code_lines, PyCodeObject, co_lnotab);
#endif
#if SINCE(11)
    PUBLIC(code_bytecode, PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
    VALUE(first_traceable_before_bytecode,
          offsetof(PyCodeObject, co_code_adaptive) - offsetof(PyCodeObject, _co_firsttraceable));
#else
    NONE(code_bytecode), NONE(first_traceable_before_bytecode);
#endif

#if SINCE(0)
    PUBLIC(string_length, PyASCIIObject, length, unicode_object.length);
    PUBLIC(string_state, PyASCIIObject, state, unicode_object.state);
    DESCRIBED(string_ascii_data, sizeof(PyASCIIObject), unicode_object.asciiobject_size);
    VALUE(string_wide_extra, sizeof(PyCompactUnicodeObject) - sizeof(PyASCIIObject));
    BIT(state_kind_bit, PyASCIIObject, state, kind);
    BIT(state_compact_bit, PyASCIIObject, state, compact);
    BIT(state_ascii_bit, PyASCIIObject, state, ascii);
#else
    NONE(string_length), NONE(string_state), NONE(string_ascii_data), NONE(string_wide_extra);
    NONE(state_kind_bit), NONE(state_compact_bit), NONE(state_ascii_bit);
#endif
}

#if SINCE(0)
#if !SINCE(11)
// Objects/dict-common.h has it, which is not installed.
struct _dictkeysobject {
    Py_ssize_t dk_refcnt, dk_size;
    void *dk_lookup;
    Py_ssize_t dk_usable, dk_nentries;
    char dk_indices[];
};
#endif
#define VALUES_FIELD FIELD
#define VALUES_PUBLIC PUBLIC
#else
#define VALUES_FIELD(name, ...) NONE(name)
#define VALUES_PUBLIC(name, ...) NONE(name)
#endif

static void exceptions(void) {
    VALUES_PUBLIC(thread_interpreter, PyThreadState, interp, thread_state.interp);
    VALUES_PUBLIC(interpreter_sys, PyInterpreterState, sysdict, interpreter_state.sysdict);
#if SINCE(7)
    FIELD(thread_handled, PyThreadState, exc_info);
    FIELD(handled_exception, _PyErr_StackItem, exc_value);
    FIELD(handled_previous, _PyErr_StackItem, previous_item);
#else
    NONE(thread_handled), NONE(handled_exception), NONE(handled_previous);
#endif
    VALUES_FIELD(exception_arguments, PyBaseExceptionObject, args);
    VALUES_FIELD(exception_traceback, PyBaseExceptionObject, traceback);
    VALUES_FIELD(exception_context, PyBaseExceptionObject, context);
    VALUES_FIELD(exception_cause, PyBaseExceptionObject, cause);
    VALUES_FIELD(exception_size, PyOSErrorObject, myerrno);
}

static void values(void) {
#if SINCE(11)
    FIELD(frame_object_data, PyFrameObject, f_frame);
    FIELD(frame_globals, _PyInterpreterFrame, f_globals);
    PUBLIC(frame_slots, _PyInterpreterFrame, localsplus, interpreter_frame.localsplus);
    PUBLIC(code_slot_names, PyCodeObject, co_localsplusnames, code_object.localsplusnames);
    NONE(code_cell_names), NONE(code_free_names);
#else
    NONE(frame_object_data);
    VALUES_FIELD(frame_globals, PyFrameObject, f_globals);
    VALUES_FIELD(frame_slots, PyFrameObject, f_localsplus);
    VALUES_FIELD(code_slot_names, PyCodeObject, co_varnames);
    VALUES_FIELD(code_cell_names, PyCodeObject, co_cellvars);
    VALUES_FIELD(code_free_names, PyCodeObject, co_freevars);
#endif
    VALUES_FIELD(code_other_names, PyCodeObject, co_names);

    VALUES_PUBLIC(type_name, PyTypeObject, tp_name, type_object.tp_name);
    VALUES_FIELD(type_flags, PyTypeObject, tp_flags);
    VALUES_FIELD(type_base, PyTypeObject, tp_base);
    VALUES_FIELD(type_init, PyTypeObject, tp_init);
    VALUES_FIELD(tuple_items, PyTupleObject, ob_item);
    VALUES_PUBLIC(dict_keys, PyDictObject, ma_keys, dict_object.ma_keys);
    VALUES_FIELD(keys_count, PyDictKeysObject, dk_nentries);
    VALUES_FIELD(keys_indices, PyDictKeysObject, dk_indices);
#if SINCE(11)
    FIELD(keys_size, PyDictKeysObject, dk_log2_index_bytes);
    FIELD(keys_kind, PyDictKeysObject, dk_kind);
#else
    VALUES_FIELD(keys_size, PyDictKeysObject, dk_size);
    NONE(keys_kind);
#endif
    VALUE(path_parts, SINCE(0) ? (long)sizeof(PyObject) + PATH_PARTS_AFTER_HEAD : -1);
}

int main(void) {
    VALUE(version, PY_VERSION_HEX);
    runtime();
    thread();
    frame();
    objects();
    exceptions();
    values();
    return 0;
}
