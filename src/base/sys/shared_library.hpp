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

}  // namespace agentbox::sys
