#include "helpers/wasm/run.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"

namespace agentbox::wasm {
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

}  // namespace agentbox::wasm
