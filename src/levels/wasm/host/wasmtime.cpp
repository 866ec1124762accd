#include "levels/wasm/host/wasmtime.hpp"

#include <glob.h>
#include <unistd.h>

#include <memory>

#include <agentbox/error.hpp>
#include <agentbox/units.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/cache.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "levels/root/discovery.hpp"
#include "model/policy/language_table.hpp"

namespace agentbox::levels {
namespace {

constexpr std::size_t hash_size = 64;
constexpr std::uint64_t most_bytes = mebibytes(512).bytes;
constexpr std::size_t most_modules = 1000;

void make_room(const std::filesystem::path& folder) {
    std::multimap<std::int64_t, std::pair<std::filesystem::path, off_t>, std::greater<>> newest_first;
    for (const auto& name : sys::list_folder(folder)) {
        if (const auto status = sys::try_status(folder / name))
            newest_first.emplace(sys::nanoseconds_of(status->st_mtim),
                                 std::pair{folder / name, status->st_size});
    }
    std::uint64_t bytes = 0;
    std::size_t modules = 0;
    for (const auto& [time, file] : newest_first) {
        bytes += file.second;
        if (++modules > most_modules || bytes > most_bytes) ::unlink(file.first.c_str());
    }
}

}  // namespace

CachedModule::CachedModule(const std::filesystem::path& folder, std::string_view cache_key)
    : file_{folder / "modules" / crypto::sha256(cache_key)} {}

std::optional<std::string> CachedModule::load() const {
    const auto bytes = sys::try_read_file(file_);
    if (!bytes || bytes->size() < hash_size) return std::nullopt;
    auto module = bytes->substr(hash_size);
    return bytes->starts_with(crypto::sha256(module)) ? std::optional{std::move(module)} : std::nullopt;
}

void CachedModule::keep(std::string_view module) const noexcept try {
    sys::make_cache_folder(file_.parent_path());
    const auto partial = sys::format("{}.{}", file_.native(), ::gettid());
    sys::create_file(partial, crypto::sha256(module).append(module), 0600);
    std::filesystem::rename(partial, file_);
    make_room(file_.parent_path());
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the call has its module.
}

namespace {

namespace fs = std::filesystem;

/// The last match of `pattern` in sorted order. `folder` is taken literally.
std::optional<fs::path> last_match(const fs::path& folder, std::string_view pattern) {
    std::string whole;
    for (const char letter : folder.native())
        whole += letter == '/' ? std::string{letter} : std::string{'\\', letter};
    glob_t found{};
    const std::unique_ptr<glob_t, void (*)(glob_t*)> release{&found, ::globfree};
    // NOLINTNEXTLINE(concurrency-mt-unsafe): without GLOB_TILDE it reads no shared state.
    if (::glob(sys::format("{}/{}", whole, pattern).c_str(), 0, nullptr, &found) != 0) return std::nullopt;
    return found.gl_pathv[found.gl_pathc - 1];
}

/// The package has no headers, so agentbox-wasm is written for one major version.
fs::path find_package(const fs::path& python, const fs::path& helpers) {
    constexpr std::string_view name = "wasmtime-51.*.dist-info";
    const auto program = find_program(python.empty() ? "python3" : python.native());
    const auto prefix_of = [](const fs::path& inside) { return inside.parent_path().parent_path(); };
    for (const auto& prefix : {prefix_of(program.value_or("")), prefix_of(helpers),
                               fs::path{sys::host_variable("HOME")} / ".local", fs::path{"/usr/local"}}) {
        if (!prefix.is_absolute()) continue;
        if (auto found = last_match(prefix, sys::format("lib*/python3*/*-packages/{}", name))) return *found;
    }
    if (auto found = last_match(prefix_of(helpers).parent_path(), name)) return *found;  // Beside a wheel.
    throw HostError{sys::format("Wasmtime 51 was not found.\n  Run: {}", wasm_install_line)};
}

std::optional<fs::path> find_clang() {
    const auto builtins =
        last_match("/usr/lib", "llvm-*/lib/clang/*/lib/wasi*/libclang_rt.builtins-wasm32.a");
    if (!builtins || !sys::try_status("/usr/lib/wasm32-wasi/libc.a")) return std::nullopt;
    const auto programs =
        fs::path{builtins->native().substr(0, builtins->native().find("/lib/clang/"))} / "bin";
    if (!sys::try_status(programs / "wasm-ld")) return std::nullopt;
    return find_program(programs / "clang");
}

std::string processor_features() {
    const auto text = sys::read_all(sys::open_path("/proc/cpuinfo", O_RDONLY).get(), 8192);
    for (const auto line : sys::split(text, "\n")) {
        if (line.starts_with("flags") || line.starts_with("Features")) return std::string{line};
    }
    return {};
}

}  // namespace

Wasmtime::Wasmtime(const fs::path& python, const fs::path& helpers)
    : runner_{helpers / "agentbox-wasm"}, clang_{find_clang()} {
    const auto package = find_package(python, helpers);
    library_ = last_match(package.parent_path(), "wasmtime/linux-*/_libwasmtime.so").value_or("");
    if (library_.empty())
        throw HostError{sys::format("Wasmtime's package has no library.\n  Run: {}", wasm_install_line)};
    folder_ = sys::cache_folder() / sys::format("{}-{}", package.stem().native(),
                                                crypto::sha256(processor_features()).substr(0, 12));
    has_python_ = sys::try_status(python_folder()).has_value();
}

/// The cell's memory limit is hit before Wasmtime's, so that the outcome is the same as at other levels.
std::vector<std::string> Wasmtime::running(const std::string& module, const Limits& limits) const {
    return {
        runner_,   "run", library_, module, limits.memory ? std::to_string(2 * limits.memory->bytes) : "-1",
        "{source}"};
}

Language Wasmtime::for_modules(const Limits& limits) const {
    return {"main.wasm",
            {runner_, "compile", library_, "{source}", "{build}/main.cwasm"},
            running("{build}/main.cwasm", limits),
            {library_}};
}

std::map<std::string, Language> Wasmtime::languages(const Limits& limits) const {
    std::map<std::string, Language> rows{{"wasm", for_modules(limits)}};
    if (clang_) {
        Language& row = rows["c"] = for_modules(limits);
        row.file = "main.c";
        row.compile.insert(row.compile.end(), {*clang_, "{siblings}"});
    }
    const auto interpreter = python_folder() / "python.cwasm";
    if (has_python_) rows["python"] = {"main.py", {}, running(interpreter, limits), {library_, interpreter}};
    return rows;
}

void Wasmtime::check_ready(const std::string& language) const {
    const auto* built_in = policy::find_built_in(language);
    if (built_in == nullptr) return;
    if (built_in->name == "c" && !clang_)
        throw HostError{
            "C needs a compiler for WASI.\n  Run: sudo apt-get install clang-19 lld-19 "
            "libclang-rt-19-dev-wasm32 wasi-libc"};
    if (built_in->name == "python" && !has_python_)
        throw HostError{
            "Python for WASI is not ready.\n  Run: agentbox prepare wasm, then make a new Sandbox."};
}

}  // namespace agentbox::levels
