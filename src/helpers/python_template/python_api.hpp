#pragma once

#include <cstddef>
#include <cstdint>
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

using PyFastFunction = PyObject* (*)(PyObject* self, PyObject* const* arguments, long count,
                                     PyObject* keywords);

extern PyObject PyBool_Type;
extern PyObject PyFloat_Type;
extern PyObject PyLong_Type;
extern PyObject PyUnicode_Type;
extern PyObject _Py_FalseStruct;  // NOLINT(*-reserved-identifier, cert-dcl*)
extern PyObject _Py_TrueStruct;   // NOLINT(*-reserved-identifier, cert-dcl*)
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

int Py_EnterRecursiveCall(const char* where);
int PyCFunction_GetFlags(PyObject* function);
PyFastFunction PyCFunction_GetFunction(PyObject* function);  // Its flags say which type it really has.
PyObject* PyCFunction_GetSelf(PyObject* function);
int PyDict_Contains(PyObject* dict, PyObject* key);
int PyFile_WriteObject(PyObject* object, PyObject* file, int flags);
long PyLong_AsLongAndOverflow(PyObject* number, int* overflow);
PyObject* PyObject_CallFunctionObjArgs(PyObject* function, ...);
PyObject* PyObject_CallMethodObjArgs(PyObject* object, PyObject* name, ...);
PyObject* PyObject_GenericGetDict(PyObject* object, void* unused);
PyObject* PyObject_Str(PyObject* object);
PyObject* PyObject_Type(PyObject* object);
long PyTuple_Size(PyObject* tuple);
void* PyType_GetSlot(PyObject* type, int slot);
std::uint32_t* PyUnicode_AsUCS4(PyObject* text, std::uint32_t* buffer, long size, int adds_null);
const char* PyUnicode_AsUTF8(PyObject* text);
int PyUnicode_CompareWithASCIIString(PyObject* text, const char* other);
PyObject* PyUnicode_FromKindAndData(int kind, const void* characters, long count);
long PyUnicode_GetLength(PyObject* text);
PyObject* PyUnicode_InternFromString(const char* text);
}
// NOLINTEND(readability-identifier-naming, cppcoreguidelines-avoid-non-const-global-variables)

inline constexpr int py_descriptor_get_slot = 54;
inline constexpr int py_file_input = 257;
inline constexpr int py_print_raw = 1;
inline constexpr int py_takes_tuple = 1;
inline constexpr int py_takes_array_and_keywords = 0x82;
