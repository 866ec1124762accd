#include "levels/root/discovery.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "levels/root/runtimes.hpp"

namespace agentbox::levels {
namespace {

namespace fs = std::filesystem;

// Not etc, conda-meta, envs, or files at the top such as pip.conf and .condarc.
constexpr std::string_view usual_parts =
    "bin lib lib64 libexec include share pyvenv.cfg ssl/cacert.pem ssl/cert.pem ssl/openssl.cnf etc/fonts";
constexpr std::string_view go_parts = "src pkg go.env VERSION";
constexpr std::string_view java_parts = "conf release";

// People export tokens in the activation scripts, and installers write passwords to the other files.
constexpr std::string_view private_files =
    "bin/activate bin/activate.fish bin/activate.csh bin/postactivate bin/preactivate "
    "lib/node_modules/npm/npmrc "
    "conf/management/jmxremote.password";

/// A prefix such as ~/.local, whose bin and share hold much besides one runtime.
bool is_shared(const fs::path& prefix) {
    std::error_code error;
    const auto home = fs::weakly_canonical(sys::host_variable("HOME"), error);
    const auto real = fs::weakly_canonical(prefix, error);
    return !real.has_relative_path() || real == "/usr" || real == "/usr/local" ||
           real.filename() == ".local" || sys::is_within(home.native(), real.native());
}

/// In a shared prefix, python3.12 brings lib/python3.12 and lib/libpython3.12.so, and node lib/node_modules.
void expose_libraries_named_for(RootPlan& root, const fs::path& program) {
    const std::string name = program.filename();
    const auto stem = name.starts_with("rust") ? "rust" : name;
    std::error_code error;
    fs::directory_iterator entry{program.parent_path().parent_path() / "lib", error};
    for (; entry != fs::directory_iterator{}; entry.increment(error)) {
        const std::string library = entry->path().filename();
        if (library.starts_with(stem) || library.starts_with("lib" + stem)) root.expose(entry->path());
    }
}

void expose_prefix_of(RootPlan& root, const fs::path& program) {
    if (program.parent_path().filename() != "bin") return;
    const auto prefix = program.parent_path().parent_path();
    const auto expose = [&](std::string_view parts) {
        for (const auto part : sys::split(parts, " ")) root.expose(prefix / part);
    };
    const bool is_new = root.note_prefix(prefix);  // Several programs often share one.
    for (const auto file : sys::split(is_new ? private_files : "", " ")) root.hide(prefix / file);
    if (prefix == "/usr" || prefix == "/usr/local") return;  // Every cell has their listed parts.
    if (is_shared(prefix)) return expose_libraries_named_for(root, program);
    if (is_new) expose(usual_parts);
    if (program.filename() == "go") expose(go_parts);
    if (program.filename().native().starts_with("java")) expose(java_parts);
}

fs::path venv_settings(const fs::path& program) {
    return program.parent_path().parent_path() / "pyvenv.cfg";
}

}  // namespace

void expose_installation(RootPlan& root, const fs::path& program) {
    std::error_code error;
    const auto real = fs::canonical(program, error);
    if (const auto base = read_setting(venv_settings(program), "home"); !base.empty()) {
        expose_prefix_of(root, program);
        // The venv's interpreter may be a copy, not a link.
        expose_prefix_of(root, fs::path{base} / real.filename());
        root.expose(venv_settings(program));
    }
    expose_prefix_of(root, real);
    root.expose(program);
}

std::optional<fs::path> expose_user_packages(RootPlan& root, const fs::path& python) {
    const bool isolated = read_setting(venv_settings(python), "include-system-site-packages") == "false";
    if (isolated || !sys::host_variable("PYTHONNOUSERSITE").empty()) return std::nullopt;
    fs::path base = sys::host_variable("PYTHONUSERBASE");
    if (base.empty()) base = fs::path{sys::host_variable("HOME")} / ".local";
    std::error_code error;
    const auto packages = base / "lib" / fs::canonical(python, error).filename() / "site-packages";
    if (!packages.is_absolute() || !fs::is_directory(packages, error)) return std::nullopt;
    root.expose(packages);
    return base;
}

namespace {

namespace fs = std::filesystem;

bool is_program(const fs::path& path) {
    std::error_code error;
    return ::access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path, error);
}

fs::path folder_from(const char* variable, const char* under_home) {
    const auto named = sys::host_variable(variable);
    return named.empty() ? fs::path{sys::host_variable("HOME")} / under_home : fs::path{named};
}

/// The newest installation in `versions` that is `wanted`, or a release of it, and has the program.
std::optional<fs::path> newest_in(const fs::path& versions, std::string_view wanted,
                                  const std::string& name) {
    std::vector<std::string> found;
    std::error_code error;
    for (fs::directory_iterator entry{versions, error}; entry != fs::directory_iterator{};
         entry.increment(error)) {
        const std::string version = entry->path().filename();
        if (!version.starts_with(wanted) || !is_program(entry->path() / "bin" / name)) continue;
        if (version == wanted) return entry->path() / "bin" / name;
        if (wanted.empty() || version[wanted.size()] == '.' || version[wanted.size()] == '-')
            found.push_back(version);
    }
    if (found.empty()) return std::nullopt;
    const auto older = [](const auto& left, const auto& right) {
        return ::strverscmp(left.c_str(), right.c_str()) < 0;
    };
    return versions / *std::ranges::max_element(found, older) / "bin" / name;
}

std::string chosen_pyenv_versions(const fs::path& root) {
    if (auto named = sys::host_variable("PYENV_VERSION"); !named.empty()) return named;
    std::error_code error;
    for (auto folder = fs::current_path(error); folder.has_relative_path(); folder = folder.parent_path()) {
        if (auto local = sys::try_read_file(folder / ".python-version")) return *local;
    }
    return sys::try_read_file(root / "version").value_or("");
}

std::optional<fs::path> behind_pyenv(const fs::path& root, const std::string& name) {
    const auto chosen = chosen_pyenv_versions(root);
    for (const auto version : sys::split(chosen, ": \t\r\n")) {
        if (auto program = newest_in(root / "versions", version, name)) return program;
    }
    return std::nullopt;
}

std::optional<fs::path> behind_rustup(const std::string& name) {
    const auto home = folder_from("RUSTUP_HOME", ".rustup");
    auto toolchain = sys::host_variable("RUSTUP_TOOLCHAIN");
    if (toolchain.empty()) toolchain = read_setting(home / "settings.toml", "default_toolchain");
    return newest_in(home / "toolchains", toolchain, name);
}

std::optional<fs::path> look_in(const fs::path& folder, const std::string& name) {
    auto program = (folder / name).lexically_normal();
    if (!program.is_absolute() || !is_program(program)) return std::nullopt;
    if (const auto shims = program.parent_path(); shims.filename() == "shims") {
        if (!name.starts_with("python")) return std::nullopt;
        return behind_pyenv(shims.parent_path(), name);
    }
    std::error_code error;
    if (fs::equivalent(program, folder / "rustup", error)) return behind_rustup(name);
    const auto real_name = fs::canonical(program, error).filename();
    const bool needs_the_host = real_name == "ccache" || real_name == "snap" || real_name == "volta-shim";
    return needs_the_host ? std::nullopt : std::optional{program};
}

std::vector<fs::path> search_folders(const std::string& name) {
    std::vector<fs::path> folders;
    if (name.starts_with("java")) folders.push_back(fs::path{sys::host_variable("JAVA_HOME")} / "bin");
    const auto path = sys::host_variable("PATH");
    for (const auto folder : sys::split(path, ":")) folders.emplace_back(folder);
    folders.insert(folders.end(), system_program_folders.begin(), system_program_folders.end());
    folders.insert(folders.end(), {"/usr/local/go/bin", folder_from("CARGO_HOME", ".cargo") / "bin",
                                   folder_from("PYENV_ROOT", ".pyenv") / "shims"});
    return folders;
}

}  // namespace

std::optional<fs::path> find_program(const std::string& name) {
    if (name.starts_with('/'))
        return is_program(name) ? std::optional{fs::path{name}.lexically_normal()} : std::nullopt;
    for (const auto& folder : search_folders(name)) {
        if (auto program = look_in(folder, name)) return program;
    }
    // nvm reaches PATH only through an interactive shell.
    if (name == "node") return newest_in(folder_from("NVM_DIR", ".nvm") / "versions/node", "", name);
    return std::nullopt;
}

std::string read_setting(const fs::path& file, std::string_view key) {
    const auto text = sys::try_read_file(file).value_or("");
    for (const auto line : sys::split(text, "\n")) {
        const auto equals = line.find('=');
        if (equals != std::string_view::npos && sys::trim(line.substr(0, equals)) == key) {
            return sys::replace_all(sys::trim(line.substr(equals + 1)), "\"", "");
        }
    }
    return {};
}

}  // namespace agentbox::levels
