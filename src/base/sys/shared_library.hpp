#pragma once

#include <dlfcn.h>

#include <memory>
#include <string>
#include <system_error>

namespace agentbox::sys {

/// A library that is loaded only when it is needed, so that no other use depends on it.
class SharedLibrary {
public:
    explicit SharedLibrary(const char* name) : name_{name}, handle_{::dlopen(name, RTLD_NOW), ::dlclose} {}

    /// For a library of which the host may export another version, as Node does of OpenSSL, SQLite and zlib.
    /// The library would then call that version's functions on its own data. `function` is one that both
    /// have.
    SharedLibrary(const char* name, const char* function)
        : name_{name}, handle_{::dlopen(name, RTLD_NOW | RTLD_NOLOAD), ::dlclose} {
        // Only where it is needed, since a sanitizer refuses RTLD_DEEPBIND.
        if (!handle_)
            handle_.reset(
                ::dlopen(name, RTLD_NOW | (::dlsym(RTLD_DEFAULT, function) != nullptr ? RTLD_DEEPBIND : 0)));
    }

    explicit operator bool() const { return handle_ != nullptr; }

    template <class Function>
    Function* find(const char* symbol) const {
        auto* function = reinterpret_cast<Function*>(::dlsym(handle_.get(), symbol));
        if (function == nullptr)
            throw std::system_error{ENOSYS, std::generic_category(), name_ + " has no " + symbol};
        return function;
    }

private:
    std::string name_;
    std::unique_ptr<void, int (*)(void*)> handle_;
};

/// It is never unloaded.
inline const SharedLibrary& loaded_zlib() {
    static const auto* const library = new SharedLibrary{"libz.so.1", "inflate"};
    return *library;
}

}  // namespace agentbox::sys
