// agentbox-wasm: the program of a cell under isolation = "wasm".
//
//   agentbox-wasm compile LIBRARY SOURCE OUTPUT [CLANG [SIBLING...]]
//   agentbox-wasm run LIBRARY COMPILED MEMORY NAME [INPUT...]

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <span>
#include <utility>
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

#include "base/sys/file.hpp"
#include "helpers/wasm/run.hpp"

namespace agentbox::wasm {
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
