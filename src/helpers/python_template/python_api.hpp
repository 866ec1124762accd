#pragma once

#include <cstddef>
#include <cstdio>

// The part of CPython's C API that the template uses. It is the same in every version from 3.10, and
// objects stay opaque, so one build serves whichever interpreter loads it and needs no Python headers.
// NOLINTBEGIN(readability-identifier-naming, cppcoreguidelines-avoid-non-const-global-variables)
extern "C" {
struct PyObject;

struct PyMethodDef {
    const char* name;
    PyObject* (*function)(PyObject* self, PyObject* arguments);
    int flags;
    const char* doc;
};

extern PyObject* PyExc_KeyboardInterrupt;
extern PyObject* PyExc_SystemExit;
extern PyObject _Py_NoneStruct;  // NOLINT(*-reserved-identifier, cert-dcl*)

char* PyBytes_AsString(PyObject* bytes);
PyObject* PyCFunction_NewEx(PyMethodDef* method, PyObject* self, PyObject* module);
int PyDict_DelItemString(PyObject* dict, const char* key);
PyObject* PyDict_GetItem(PyObject* dict, PyObject* key);
long PyLong_AsLong(PyObject* number);
PyObject* PyLong_FromLong(long value);
PyObject* PyObject_CallObject(PyObject* function, PyObject* arguments);
void PyObject_GC_Track(void* object);
void PyObject_GC_UnTrack(void* object);
PyObject* PyObject_GetAttrString(PyObject* object, const char* name);
int PyObject_IsTrue(PyObject* object);
void* PyObject_Malloc(std::size_t size);
int PyObject_SetAttrString(PyObject* object, const char* name, PyObject* value);
PyObject* PySys_GetObject(const char* name);
PyObject* PyTuple_GetItem(PyObject* tuple, long index);
void Py_IncRef(PyObject* object);
void Py_DecRef(PyObject* object);
int PyErr_ExceptionMatches(PyObject* type);
void PyErr_Clear();
void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
void PyErr_NormalizeException(PyObject** type, PyObject** value, PyObject** traceback);
void PyErr_Print();
void PyErr_Restore(PyObject* type, PyObject* value, PyObject* traceback);
PyObject* PyImport_AddModule(const char* name);
PyObject* PyModule_GetDict(PyObject* module);
PyObject* PyObject_CallMethod(PyObject* object, const char* name, const char* format, ...);
void PyOS_AfterFork_Child();
void PyOS_BeforeFork();
PyObject* PyRun_FileExFlags(FILE* file, const char* name, int start, PyObject* globals, PyObject* locals,
                            int close, void* flags);
[[noreturn]] void Py_Exit(int status);
int Py_FinalizeEx();
void Py_LeaveRecursiveCall();
}
// NOLINTEND(readability-identifier-naming, cppcoreguidelines-avoid-non-const-global-variables)

inline constexpr int py_file_input = 257;
inline constexpr int py_takes_tuple = 1;
