#include "helpers/python_template/joined_print.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "helpers/python_template/python_api.hpp"

namespace agentbox::languages {
namespace {

struct ReleaseReference {
    void operator()(PyObject* object) const { Py_DecRef(object); }
};

using Reference = std::unique_ptr<PyObject, ReleaseReference>;

Reference share(PyObject* object) {
    Py_IncRef(object);
    return Reference{object};
}

/// The result is only for comparing.
const PyObject* type_of(PyObject* object) {
    PyObject* type = PyObject_Type(object);
    Py_DecRef(type);
    return type;
}

struct InternedNames {
    PyObject* end = PyUnicode_InternFromString("end");
    PyObject* file = PyUnicode_InternFromString("file");
    PyObject* flush = PyUnicode_InternFromString("flush");
    PyObject* sep = PyUnicode_InternFromString("sep");
    PyObject* standard_output = PyUnicode_InternFromString("stdout");
    PyObject* write = PyUnicode_InternFromString("write");
};

/// An attribute that a type computes. Each print reads several, and looking them up by name would cost more.
class Attribute {
public:
    Attribute(PyObject* type, const char* name) : descriptor_{PyObject_GetAttrString(type, name)} {
        if (descriptor_ == nullptr) PyErr_Clear();
        const Reference kind{descriptor_ == nullptr ? nullptr : PyObject_Type(descriptor_)};
        if (kind) get_ = reinterpret_cast<Getter>(PyType_GetSlot(kind.get(), py_descriptor_get_slot));
    }

    /// Returns null if it cannot be read.
    [[nodiscard]] Reference of(PyObject* object) const {
        Reference value{get_ == nullptr ? nullptr : get_(descriptor_, object, nullptr)};
        if (!value) PyErr_Clear();
        return value;
    }

private:
    using Getter = PyObject* (*)(PyObject* descriptor, PyObject* object, PyObject* type);

    PyObject* descriptor_;
    Getter get_ = nullptr;
};

/// What the interpreter had before the program ran. The two types are immutable.
struct Originals {
    PyFastFunction print = nullptr;
    PyObject* text_type = nullptr;
    PyObject* raw_type = nullptr;
    PyObject* text_write = PyObject_GetAttrString(text_type, "write");
    Attribute buffer{text_type, "buffer"};
    Attribute encoding{text_type, "encoding"};
    Attribute line_buffering{text_type, "line_buffering"};
    Attribute write_through{text_type, "write_through"};
    PyObject* sys_variables = PyModule_GetDict(PyImport_AddModule("sys"));
    /// Only addresses: a reference would keep a stream open after the program has dropped it.
    std::array<const PyObject*, 2> streams{PySys_GetObject("__stdout__"), PySys_GetObject("__stderr__")};
    InternedNames names{};
    PyObject* space = PyUnicode_InternFromString(" ");
    PyObject* newline = PyUnicode_InternFromString("\n");

    [[nodiscard]] bool has_write_of(const PyObject* type, PyObject* layer) const {
        if (layer == nullptr || type_of(layer) != type) return false;
        const Reference own{PyObject_GenericGetDict(layer, nullptr)};
        if (own && PyDict_Contains(own.get(), names.write) == 0) return true;
        PyErr_Clear();
        return false;
    }

    /// Whether one call of the file's `write` does just what several would.
    [[nodiscard]] bool can_join(PyObject* file) const {
        if (std::ranges::count(streams, file) == 0 || !has_write_of(text_type, file)) return false;
        const Reference codec = encoding.of(file);
        return codec && type_of(codec.get()) == &PyUnicode_Type &&
               PyUnicode_CompareWithASCIIString(codec.get(), "utf-8") == 0 &&
               write_through.of(file).get() == &_Py_TrueStruct &&
               line_buffering.of(file).get() == &_Py_FalseStruct &&
               has_write_of(raw_type, buffer.of(file).get());
    }
};

const Originals* originals = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

/// Writes the pieces of one call of print. Its functions return false if they have set an exception.
class PieceJoiner {
public:
    // NOLINTNEXTLINE(*-member-init)
    explicit PieceJoiner(PyObject* file) : file_{file} {}

    bool add(PyObject* value) {
        if (!can_join_) return PyFile_WriteObject(value, file_, py_print_raw) == 0;
        if (value == originals->space) return add_ascii(" ");
        if (value == originals->newline) return add_ascii("\n");
        const PyObject* type = type_of(value);
        if (type == &PyUnicode_Type) return add_text(value);
        if (type == &PyLong_Type) {
            int overflow = 0;
            const long number = PyLong_AsLongAndOverflow(value, &overflow);
            if (overflow == 0) return add_number(number);
        } else if (type == &PyFloat_Type || type == &PyBool_Type || value == &_Py_NoneStruct) {
            const Reference text{PyObject_Str(value)};
            return text ? add_text(text.get()) : fail_after_pending();
        }
        return add_object(value);
    }

    bool write_pending() {
        if (!std::exchange(has_pending_, false)) return true;
        const Reference text{
            PyUnicode_FromKindAndData(sizeof(std::uint32_t), pending_.data(), std::exchange(size_, 0))};
        return text && write_now(text.get());
    }

private:
    /// As UTF-8 this is within PIPE_BUF, so a pipe takes all of it or none. It is on the stack once for each
    /// print that a __str__ calls.
    static constexpr long capacity = 256;

    bool write_now(PyObject* text) const {
        return Reference{PyObject_CallFunctionObjArgs(originals->text_write, file_, text, nullptr)} !=
               nullptr;
    }

    bool make_room(long length) { return size_ + length <= capacity || write_pending(); }

    bool add_ascii(std::string_view text) {
        if (!make_room(std::ssize(text))) return false;
        std::ranges::copy(text, pending_.begin() + size_);
        size_ += std::ssize(text);
        has_pending_ = true;
        return true;
    }

    bool add_number(long number) {
        // At the recursion limit, fail as str() would.
        if (Py_EnterRecursiveCall(" while getting the str of an object") != 0) return fail_after_pending();
        Py_LeaveRecursiveCall();
        std::array<char, 20> digits{};
        return add_ascii(
            {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr});
    }

    bool add_text(PyObject* text) {
        const long length = PyUnicode_GetLength(text);
        if (!make_room(length)) return false;
        if (length > capacity) return write_alone(text);
        const auto piece = std::span{pending_}.subspan(size_, length);
        if (PyUnicode_AsUCS4(text, piece.data(), length, 0) == nullptr) return fail_after_pending();
        // An error must name only this piece, and its handler may be the program's.
        const auto is_surrogate = [](std::uint32_t each) { return each >= 0xD800 && each <= 0xDFFF; };
        if (std::ranges::any_of(piece, is_surrogate)) return write_alone(text);
        size_ += length;
        has_pending_ = true;
        return true;
    }

    /// Its str() may take long, or run the program's code. If that changes the stream, print still gives
    /// this piece to the earlier `write`.
    bool add_object(PyObject* value) {
        const Reference text{write_pending() ? PyObject_Str(value) : nullptr};
        if (!text) return false;
        const bool can_join = type_of(text.get()) == &PyUnicode_Type && originals->can_join(file_);
        return can_join ? add_text(text.get()) : write_alone(text.get());
    }

    bool write_alone(PyObject* text) {
        if (!write_pending() || !write_now(text)) return false;
        can_join_ = originals->can_join(file_);
        return true;
    }

    /// If the write fails too, its error is the one that print would have met first.
    bool fail_after_pending() {
        PyObject* type = nullptr;
        PyObject* value = nullptr;
        PyObject* traceback = nullptr;
        PyErr_Fetch(&type, &value, &traceback);
        if (write_pending()) {
            PyErr_Restore(type, value, traceback);
        } else {
            for (PyObject* part : {type, value, traceback}) Py_DecRef(part);
        }
        return false;
    }

    PyObject* file_;
    bool can_join_ = true;  ///< False once the program has changed the stream.
    std::array<std::uint32_t, capacity> pending_;
    long size_ = 0;
    bool has_pending_ = false;  ///< Even an empty piece fails on a closed file.
};

struct PrintOptions {
    PyObject* sep = originals->space;
    PyObject* end = originals->newline;
    PyObject* file = nullptr;
    bool flush = false;
};

/// Returns nothing if a keyword or its value is unusual.
std::optional<PrintOptions> parse_print_options(PyObject* keywords, PyObject* const* values) {
    const InternedNames& names = originals->names;
    PrintOptions options;
    const long count = keywords == nullptr ? 0 : PyTuple_Size(keywords);
    for (long index = 0; index < count; ++index) {
        const PyObject* name = PyTuple_GetItem(keywords, index);
        PyObject* value = values[index];
        const bool is_none = value == &_Py_NoneStruct;
        if (name == names.file) {
            options.file = is_none ? nullptr : value;
        } else if (name == names.flush && type_of(value) == &PyBool_Type) {
            options.flush = value == &_Py_TrueStruct;
        } else if ((name == names.sep || name == names.end) &&
                   (is_none || type_of(value) == &PyUnicode_Type)) {
            if (!is_none) (name == names.sep ? options.sep : options.end) = value;
        } else {
            return std::nullopt;
        }
    }
    return options;
}

Reference file_to_print_to(const PrintOptions& options) {
    return share(options.file != nullptr
                     ? options.file
                     : PyDict_GetItem(originals->sys_variables, originals->names.standard_output));
}

PyObject* joined_print(PyObject* module, PyObject* const* arguments, long count, PyObject* keywords) {
    const auto options = parse_print_options(keywords, arguments + count);
    const Reference file = options ? file_to_print_to(*options) : nullptr;
    if (!options || !file || !originals->can_join(file.get()))
        return originals->print(module, arguments, count, keywords);

    PieceJoiner joiner{file.get()};
    for (long index = 0; index < count; ++index) {
        if ((index > 0 && !joiner.add(options->sep)) || !joiner.add(arguments[index])) return nullptr;
    }
    if (!joiner.add(options->end) || !joiner.write_pending()) return nullptr;
    if (options->flush && !Reference{PyObject_CallMethodObjArgs(file.get(), originals->names.flush, nullptr)})
        return nullptr;
    return share(&_Py_NoneStruct).release();
}

/// Returns an empty string if the attribute is not text.
std::string text_attribute(PyObject* object, const char* name) {
    const Reference value{PyObject_GetAttrString(object, name)};
    const char* text = value ? PyUnicode_AsUTF8(value.get()) : nullptr;
    PyErr_Clear();
    return text == nullptr ? "" : text;
}

/// In the form from which Python derives both __doc__ and __text_signature__.
std::string documentation_of(PyObject* print) {
    const auto signature = text_attribute(print, "__text_signature__");
    return (signature.empty() ? "" : "print" + signature + "\n--\n\n") + text_attribute(print, "__doc__");
}

void replace_print() {
    PyObject* builtins = PyImport_AddModule("builtins");
    const Reference print{PyObject_GetAttrString(builtins, "print")};
    // A sitecustomize may have replaced it.
    if (!print || PyCFunction_GetFlags(print.get()) != py_takes_array_and_keywords ||
        PyCFunction_GetSelf(print.get()) != builtins || text_attribute(print.get(), "__name__") != "print")
        return;
    PyObject* io = PyImport_AddModule("_io");
    PyObject* text_type = PyObject_GetAttrString(io, "TextIOWrapper");
    PyObject* raw_type = text_type == nullptr ? nullptr : PyObject_GetAttrString(io, "FileIO");
    if (raw_type == nullptr) return;

    static const Originals found{PyCFunction_GetFunction(print.get()), text_type, raw_type};
    originals = &found;
    // Never freed, since a library's exit handler may still run Python.
    const auto* documentation = new std::string{documentation_of(print.get())};  // NOLINT(*-owning-memory)
    // The flags tell Python its real type.
    const auto untyped = reinterpret_cast<void (*)()>(&joined_print);
    static PyMethodDef method{"print", reinterpret_cast<decltype(PyMethodDef::function)>(untyped),
                              py_takes_array_and_keywords, documentation->c_str()};
    const Reference module_name{PyObject_GetAttrString(print.get(), "__module__")};
    const Reference joined{PyCFunction_NewEx(&method, builtins, module_name.get())};
    if (joined) PyObject_SetAttrString(builtins, "print", joined.get());
}

}  // namespace

void install_joined_print() {
    replace_print();
    PyErr_Clear();
}

}  // namespace agentbox::languages
