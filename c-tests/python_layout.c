// Prints what crates/holders/src/layout.rs must say of the CPython whose headers it is built with.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))
#include <internal/pycore_pystate.h>
#if SINCE(9)
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if SINCE(11)
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif
#if SINCE(14)
#include <internal/pycore_interpframe.h>
#endif

#define SHOW(name, value) printf("%s: %ld\n", #name, (long)(value))
#define AT(name, type, field) SHOW(name, offsetof(type, field))

int main(void) {
    AT(next_thread, PyThreadState, next);
    AT(tuple_items, PyTupleObject, ob_item);
    AT(cached_keys, PyHeapTypeObject, ht_cached_keys);
    AT(function_code, PyFunctionObject, func_code);
    AT(function_defaults, PyFunctionObject, func_defaults);
    AT(exception_traceback, PyBaseExceptionObject, traceback);
    AT(code_arguments, PyCodeObject, co_argcount);
    AT(code_stack_size, PyCodeObject, co_stacksize);
    AT(code_file, PyCodeObject, co_filename);
    SHOW(ascii_text, sizeof(PyASCIIObject));
    SHOW(wide_text, sizeof(PyCompactUnicodeObject));
#if SINCE(13)
    AT(interpreters, _PyRuntimeState, debug_offsets.runtime_state.interpreters_head);
    AT(first_thread, _PyRuntimeState, debug_offsets.interpreter_state.threads_head);
    AT(modules, _PyRuntimeState, debug_offsets.interpreter_state.imports_modules);
#else
    AT(interpreters, _PyRuntimeState, interpreters.head);
#if SINCE(11)
    AT(first_thread, PyInterpreterState, threads.head);
#else
    AT(first_thread, PyInterpreterState, tstate_head);
#endif
#if SINCE(12)
    AT(modules, PyInterpreterState, imports.modules);
#else
    AT(modules, PyInterpreterState, modules);
#endif
#endif
#if SINCE(13)
    AT(thread_frame, PyThreadState, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_executable);
#elif SINCE(11)
    AT(thread_frame, PyThreadState, cframe);
    AT(cframe_frame, _PyCFrame, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_code);
#endif
#if SINCE(11)
    AT(frame_previous, _PyInterpreterFrame, previous);
    AT(frame_globals, _PyInterpreterFrame, f_globals);
    AT(frame_locals, _PyInterpreterFrame, localsplus);
    AT(frame_data, PyFrameObject, f_frame);
    AT(generator_frame, PyGenObject, gi_iframe);
    AT(generator_state, PyGenObject, gi_frame_state);
    SHOW(generator_completed, FRAME_COMPLETED);
    AT(code_name, PyCodeObject, co_qualname);
    AT(code_variables, PyCodeObject, co_localsplusnames);
    AT(dict_values, PyDictValues, values);
#else
    AT(thread_frame, PyThreadState, frame);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_globals, PyFrameObject, f_globals);
    AT(frame_locals, PyFrameObject, f_localsplus);
    AT(generator_frame, PyGenObject, gi_frame);
    AT(code_name, PyCodeObject, co_name);
    AT(code_variables, PyCodeObject, co_varnames);
#endif
    return 0;
}

// These are the same in every version, and are constants there.
#define IS_AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #field)
#define FOLLOWS(type, field, other, bytes) IS_AT(type, field, offsetof(type, other) + (bytes))
FOLLOWS(_PyRuntimeState, interpreters.main, interpreters.head, 8);
IS_AT(PyObject, ob_type, 8);
IS_AT(PyVarObject, ob_size, 16);
IS_AT(PyTypeObject, tp_name, 24);
IS_AT(PyTypeObject, tp_basicsize, 32);
IS_AT(PyTypeObject, tp_itemsize, 40);
IS_AT(PyTypeObject, tp_flags, 168);
IS_AT(PyTypeObject, tp_weaklistoffset, 208);
IS_AT(PyTypeObject, tp_members, 240);
IS_AT(PyTypeObject, tp_base, 256);
IS_AT(PyTypeObject, tp_dict, 264);
IS_AT(PyTypeObject, tp_dictoffset, 288);
IS_AT(PyListObject, ob_item, 24);
IS_AT(PyListObject, allocated, 32);
IS_AT(PyDictObject, ma_used, 16);
IS_AT(PyDictObject, ma_keys, 32);
IS_AT(PyDictObject, ma_values, 40);
IS_AT(PySetObject, used, 24);
IS_AT(PySetObject, mask, 32);
IS_AT(PySetObject, table, 40);
IS_AT(PyASCIIObject, state, 32);
IS_AT(PyCellObject, ob_ref, 16);
IS_AT(PyCFunctionObject, m_self, 24);
IS_AT(PyTracebackObject, tb_next, 16);
IS_AT(PyBaseExceptionObject, args, 24);
FOLLOWS(PyBaseExceptionObject, context, traceback, 8);
FOLLOWS(PyBaseExceptionObject, cause, traceback, 16);
FOLLOWS(PyFunctionObject, func_kwdefaults, func_defaults, 8);
#if SINCE(11)
IS_AT(PyFrameObject, f_back, 16);
IS_AT(PyDictKeysObject, dk_log2_index_bytes, 9);
IS_AT(PyDictKeysObject, dk_kind, 10);
IS_AT(PyDictKeysObject, dk_nentries, 24);
IS_AT(PyDictKeysObject, dk_indices, 32);
#else
FOLLOWS(PyCodeObject, co_freevars, co_varnames, 8);
FOLLOWS(PyCodeObject, co_cellvars, co_varnames, 16);
#endif
