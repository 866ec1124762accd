// agentbox-wasm: the program of a cell under isolation = "wasm".
//
//   agentbox-wasm compile LIBRARY SOURCE OUTPUT [CLANG [SIBLING...]]
//   agentbox-wasm run LIBRARY COMPILED MEMORY NAME [INPUT...]

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#define BOOST_PROCESS_USE_STD_FS  // So that Boost.Filesystem need not be linked.
#if __has_include(<boost/process/v1/child.hpp>)
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/exe.hpp>
namespace process = boost::process::v1;
#else
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
namespace process = boost::process;
#endif

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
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

/// Runs a compiled module or component, and exits as it does. A trap is SIGABRT. A negative `most_memory` is
/// no limit. It may read `inputs`, and write to the cell's own places.
[[noreturn]] void run(const Api& api, const std::string& file, std::int64_t most_memory,
                      const std::string& name, std::span<const std::string> inputs);

namespace {

constexpr std::int64_t unlimited = -1;

void preopen(const Api& api, Handle wasi, const std::string& folder, const std::string& as,
             bool is_writable) {
    if (!api.call<bool>("wasi_config_preopen_dir", wasi, folder.c_str(), as.c_str(), is_writable))
        throw std::runtime_error{"cannot show " + folder};
}

Handle new_context(const Api& api, Handle engine, std::int64_t most_memory, const std::string& name,
                   std::span<const std::string> inputs) {
    auto* wasi = api.call<Handle>("wasi_config_new");
    const char* argument = name.c_str();
    api.call<bool>("wasi_config_set_argv", wasi, std::size_t{1}, &argument);
    const std::string folder = std::filesystem::current_path();
    // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread yet.
    ::setenv("PWD", folder.c_str(), 1);
    for (const char* part : {"wasi_config_inherit_env", "wasi_config_inherit_stdin",
                             "wasi_config_inherit_stdout", "wasi_config_inherit_stderr"})
        api.call(part, wasi);
    ::setenv("TOKIO_WORKER_THREADS", "1", 1);
    // NOLINTEND(concurrency-mt-unsafe)
    // The module must not see /var/tmp, because its machine code is mapped from a file there.
    const std::array places{layout::workspace, "/tmp", layout::home};
    const auto holds_folder = [&](std::string_view place) { return sys::is_within(folder, place); };
    if (std::ranges::none_of(places, holds_folder) && std::ranges::none_of(inputs, holds_folder))
        throw std::runtime_error{"cwd: " + folder + " is not among the folders that a module sees"};
    preopen(api, wasi, folder, ".", true);
    for (const char* place : places) preopen(api, wasi, place, place, true);
    for (const auto& input : inputs) preopen(api, wasi, input, input, false);

    auto* store = api.call<Handle>("wasmtime_store_new", engine, Handle{}, Handle{});
    api.call("wasmtime_store_limiter", store, most_memory, unlimited, unlimited, unlimited, unlimited);
    auto* context = api.call<Handle>("wasmtime_store_context", store);
    api.must("wasmtime_context_set_wasi", context, wasi);
    return context;
}

void end_unless_null(const Api& api, Handle error, Handle trap) {
    int status = 0;
    if (error == nullptr && trap == nullptr) return;
    if (error != nullptr && api.call<bool>("wasmtime_error_exit_status", error, &status)) ::_exit(status);
    sys::write_all(STDERR_FILENO, (error != nullptr ? api.text_of("wasmtime_error_message", error)
                                                    : api.text_of("wasm_trap_message", trap)) +
                                      "\n");
    std::abort();
}

int run_module(const Api& api, Handle engine, Handle context, Handle module) {
    auto* linker = api.call<Handle>("wasmtime_linker_new", engine);
    api.must("wasmtime_linker_define_wasi", linker);
    api.must("wasmtime_linker_module", linker, context, "", std::size_t{}, module);
    Opaque start;
    const std::string entry = "_start";
    if (!api.call<bool>("wasmtime_linker_get", linker, context, "", std::size_t{}, entry.data(), entry.size(),
                        &start))
        throw std::runtime_error{"the module does not export _start"};
    api.must("wasmtime_linker_get_default", linker, context, "", std::size_t{}, &start);
    Handle trap = nullptr;
    auto* error = api.call<Handle>("wasmtime_func_call", context, &start, Handle{}, std::size_t{}, Handle{},
                                   std::size_t{}, &trap);
    end_unless_null(api, error, trap);
    return 0;
}

/// WASI's standard entry point says only whether the program failed. That of agentbox's Python returns the
/// exit code.
int run_component(const Api& api, Handle engine, Handle context, Handle component) {
    auto* linker = api.call<Handle>("wasmtime_component_linker_new", engine);
    api.must("wasmtime_component_linker_add_wasip2", linker);
    Opaque instance;
    api.must("wasmtime_component_linker_instantiate", linker, context, component, &instance);
    const auto find = [&](Handle within, std::string_view name) {
        return api.call<Handle>("wasmtime_component_instance_get_export_index", &instance, context, within,
                                name.data(), name.size());
    };
    auto* own = find(nullptr, "run-script");
    auto* usual = find(nullptr, "wasi:cli/run@0.2.0");
    auto* entry = own != nullptr || usual == nullptr ? own : find(usual, "run");
    Opaque function;
    if (entry == nullptr ||
        !api.call<bool>("wasmtime_component_instance_get_func", &instance, context, entry, &function))
        throw std::runtime_error{"the component does not export wasi:cli/run"};
    ComponentValue result;
    end_unless_null(api,
                    api.call<Handle>("wasmtime_component_func_call", &function, context, Handle{},
                                     std::size_t{}, &result, std::size_t{1}),
                    nullptr);
    const int first = result.content.front();  // A u8, or whether a result is ok.
    return own != nullptr ? first : 1 - first;
}

}  // namespace

void run(const Api& api, const std::string& file, std::int64_t most_memory, const std::string& name,
         std::span<const std::string> inputs) {
    auto* engine = api.new_engine();
    Handle code = nullptr;
    const bool is_module =
        api.call<Handle>("wasmtime_module_deserialize_file", engine, file.c_str(), &code) == nullptr;
    if (!is_module) api.must("wasmtime_component_deserialize_file", engine, file.c_str(), &code);
    auto* context = new_context(api, engine, most_memory, name, inputs);
    ::_exit((is_module ? run_module : run_component)(api, engine, context, code));
}

namespace {

std::string compile_c(const std::string& clang, const std::string& source,
                      std::span<const std::string> siblings) {
    std::string module = "/tmp/main.wasm";
    std::vector<std::string> argv{"--target=wasm32-wasi", "-O2", "-o", module, source};
    argv.insert(argv.end(), siblings.begin(), siblings.end());
    argv.insert(argv.end(), {"-lm", "-Wl,-z,stack-size=8388608", "-Wl,--stack-first"});
    process::child compiler{process::exe = clang, process::args = argv};
    compiler.wait();
    if (compiler.exit_code() != 0) ::_exit(1);
    return module;
}

void compile(const Api& api, const std::string& source, const std::string& output) {
    auto bytes = sys::read_file(source);
    if (!bytes.starts_with('\0')) {
        Bytes binary;
        api.must("wasmtime_wat2wasm", bytes.data(), bytes.size(), &binary);
        bytes.assign(binary.data, binary.size);
    }
    const bool is_component = bytes.size() > 6 && bytes[6] == 1;  // The header's "layer" field.
    Handle code = nullptr;
    api.must(is_component ? "wasmtime_component_new" : "wasmtime_module_new", api.new_engine(), bytes.data(),
             bytes.size(), &code);
    Bytes compiled;
    api.must(is_component ? "wasmtime_component_serialize" : "wasmtime_module_serialize", code, &compiled);
    sys::create_file(output, {compiled.data, compiled.size});
}

void dispatch(const std::vector<std::string>& arguments) {
    static const Api api{arguments.at(2)};  // Wasmtime has threads, so it is never unloaded.
    if (arguments.at(1) == "run") {
        const auto& name = arguments.at(5);
        run(api, arguments.at(3), std::stoll(arguments.at(4)), name, std::span{arguments}.subspan(6));
    }
    auto source = arguments.at(3);
    if (arguments.size() > 5) source = compile_c(arguments.at(5), source, std::span{arguments}.subspan(6));
    compile(api, source, arguments.at(4));
}

}  // namespace
}  // namespace agentbox::wasm

int main(int argc, char** argv) {
    try {
        agentbox::wasm::dispatch({argv, argv + argc});
        ::_exit(0);
    } catch (const std::exception& error) {
        static_cast<void>(std::fprintf(stderr, "agentbox-wasm: %s\n", error.what()));
    }
    ::_exit(1);
}
