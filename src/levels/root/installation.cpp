#include "levels/root/installation.hpp"

#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "levels/root/discovery.hpp"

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
    for (const auto file : sys::split(private_files, " ")) root.hide(prefix / file);
    if (prefix == "/usr" || prefix == "/usr/local") return;  // Every cell has their listed parts.
    if (is_shared(prefix)) return expose_libraries_named_for(root, program);
    expose(usual_parts);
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

}  // namespace agentbox::levels
