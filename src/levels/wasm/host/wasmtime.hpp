#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include <agentbox/policy.hpp>

namespace agentbox::levels {

/// One compiled module's entry in the cache. A cell gets a copy, and never sees the cache.
class CachedModule {
public:
    CachedModule(const std::filesystem::path& folder, std::string_view cache_key);

    /// Nothing if it is missing or damaged.
    [[nodiscard]] std::optional<std::string> load() const;

    /// Stores the module, evicting the oldest entries. If that fails, the module is compiled again next time.
    void keep(std::string_view module) const noexcept;

private:
    std::filesystem::path file_;
};

inline constexpr const char* wasm_install_line = R"(pip install "wasmtime==51.*" componentize-py)";

/// Wasmtime's library, from its makers' Python package, and how a cell uses it.
class Wasmtime {
public:
    /// Room for Wasmtime's threads and the compiler's processes. A module can create neither.
    static constexpr std::uint64_t own_tasks = 16;

    /// Looks among the packages of `python`, or of the python3 on PATH, and beside agentbox's own.
    Wasmtime(const std::filesystem::path& python, const std::filesystem::path& helpers);

    /// The rows of the language table for those of wasm, c and python that this host has ready.
    [[nodiscard]] std::map<std::string, Language> languages(const Limits& limits) const;

    /// Throws HostError if `language` is wasm, c or python, and is not ready.
    void check_ready(const std::string& language) const;

    /// The row that turns a module or component into {build}/main.cwasm.
    [[nodiscard]] Language for_modules(const Limits& limits) const;

    /// Wasmtime's cache folder. Compiled code is for one version of the library and one kind of processor.
    [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
    [[nodiscard]] std::filesystem::path python_folder() const { return folder_ / "python-1"; }

private:
    [[nodiscard]] std::vector<std::string> running(const std::string& module, const Limits& limits) const;

    std::filesystem::path runner_;
    std::filesystem::path library_;
    std::filesystem::path folder_;
    std::optional<std::filesystem::path> clang_;
    bool has_python_ = false;
};

}  // namespace agentbox::levels
