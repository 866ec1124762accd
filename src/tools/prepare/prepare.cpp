#include <agentbox/preparation.hpp>
#include <agentbox/sandbox.hpp>

#include "base/launcher/helper_process.hpp"
#include "base/sys/cache.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "levels/microvm/host/guest_kernel.hpp"
#include "levels/wasm/host/wasmtime.hpp"

namespace agentbox {
namespace {

constexpr const char* world = "package agentbox:python; world script { export run-script: func() -> u8; }";
constexpr const char* componentize = R"(
import importlib.util, sys
if not importlib.util.find_spec("componentize_py"): sys.exit(3)
import componentize_py
sys.argv[1:] = "-q -d script.wit -w script componentize wasi_python -o python.wasm".split()
componentize_py.script()
)";

Result require_built(Result result, std::string_view step) {
    if (!result.ok())
        throw HostError{sys::format("cannot prepare wasm: {} {}: {}", step, result.summary(),
                                    printable(sys::trim(result.err)))};
    return result;
}

/// Both steps run in cells.
std::string build_python(const levels::Wasmtime& wasmtime, const ProgressCallback& tell,
                         const std::filesystem::path& python) {
    Policy policy{Preset::large};
    policy.observe.enabled = false;
    policy.limits.cpus.reset();
    policy.limits.timeout = std::chrono::minutes{30};
    auto row = policy.languages["wasm"] = wasmtime.for_modules(policy.limits);
    Sandbox box{policy, {.python = python, .on_warning = [](std::string_view) {}, .single_call = true}};

    tell("building CPython for WASI with componentize-py");
    const auto script = sys::read_file(launcher::helper_folder() / "wasi_python.py");
    auto built =
        box.run({.source = componentize, .files = {{"script.wit", world}, {"wasi_python.py", script}}});
    if (built.exit_code == 3)
        throw HostError{sys::format("componentize-py was not found.\n  Run: {}", levels::wasm_install_line)};
    Files files = require_built(std::move(built), "componentize-py").files;

    tell("compiling it for this processor");
    row.compile.resize(row.compile.size() - 2);
    row.compile.insert(row.compile.end(), {"python.wasm", "python.cwasm"});
    return require_built(box.exec({.argv = row.compile, .files = std::move(files)}), "Wasmtime")
        .files.at("python.cwasm");
}

void prepare_wasm(const ProgressCallback& tell, const std::filesystem::path& python) {
    const levels::Wasmtime wasmtime{python, launcher::helper_folder()};
    sys::fill_once(wasmtime.python_folder(), [&](const std::filesystem::path& folder) {
        sys::create_file(folder / "python.cwasm", build_python(wasmtime, tell, python));
        sys::check(::chmod((folder / "python.cwasm").c_str(), 0644), "let cells read it");
    });
    tell(sys::format("Python is ready in {}", wasmtime.python_folder().native()));
}

}  // namespace

void prepare(Isolation level, const ProgressCallback& on_progress, const std::filesystem::path& python) {
    const ProgressCallback tell = on_progress ? on_progress : [](std::string_view) {};
    if (level != Isolation::microvm && level != Isolation::wasm)
        throw PolicyError{sys::format(R"(isolation = "{}" has nothing to prepare; name microvm or wasm)",
                                      to_string(level))};
    sys::as_host_error([&] {
        level == Isolation::wasm ? prepare_wasm(tell, python)
                                 : levels::prepare_microvm(launcher::helper_folder(), tell);
    });
}

}  // namespace agentbox
