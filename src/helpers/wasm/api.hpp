#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/sys/shared_library.hpp"

// The part of Wasmtime 51's C interface that is used. Its Python package has the library and no headers.
namespace agentbox::wasm {

using Handle = void*;

struct Bytes {
    std::size_t size = 0;
    char* data = nullptr;
};

/// Room for a function, an instance or a value, whose fields only the library reads.
struct alignas(16) Opaque {
    std::array<std::uint8_t, 64> bytes{};
};

struct ComponentValue {
    std::uint8_t kind = 0;
    alignas(8) std::array<std::uint8_t, 56> content{};
};

class Api {
public:
    explicit Api(const std::string& path) : library_{path.c_str()} {
        if (!library_) throw std::runtime_error{"cannot load " + path};
    }

    /// Calls a function by name. Its signature is deduced from the arguments, so each number must have
    /// exactly the parameter's type.
    template <class Result = void, class... Args>
    Result call(const char* name, Args... args) const {
        return library_.find<Result(Args...)>(name)(args...);
    }

    /// Calls a function that returns an error or null, and throws for an error.
    template <class... Args>
    void must(const char* name, Args... args) const {
        if (auto* error = call<Handle>(name, args...))
            throw std::runtime_error{text_of("wasmtime_error_message", error)};
    }

    [[nodiscard]] std::string text_of(const char* describe, Handle error) const {
        Bytes message;
        call(describe, error, &message);
        return std::string{message.data, message.size}
            .c_str();  // NOLINT(*-redundant-string-cstr): a trap's ends in a NUL.
    }

    [[nodiscard]] Handle new_engine() const {
        auto* config = call<Handle>("wasm_config_new");
        call("wasmtime_config_native_unwind_info_set", config, false);  // Registering it slows the start.
        call("wasmtime_config_max_wasm_stack_set", config, std::size_t{2} << 20U);
        return call<Handle>("wasm_engine_new_with_config", config);
    }

private:
    sys::SharedLibrary library_;
};

}  // namespace agentbox::wasm
