#include "host/planning/interpreter_source.hpp"

#include "base/launcher/helper_process.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"

namespace agentbox::host {
namespace {

/// The name of each file and then its text, each with a NUL after it.
std::string notebook_package() {
    std::string package;
    for (const auto& name : sys::list_folder(launcher::helper_folder() / "python/agentbox_notebook")) {
        if (name.ends_with(".py"))
            package += sys::format("{1}{0}{2}{0}", '\0', name, python_helper("agentbox_notebook/" + name));
    }
    return package;
}

}  // namespace

std::string python_helper(const std::string& name) {
    return sys::read_file(launcher::helper_folder() / "python" / name);
}

void start_as_interpreter(protocol::Start& start) {
    std::string kernel;
    for (const auto* name : {"_frames.py", "signals.py", "imports.py", "session_packages.py", "kernel.py"})
        kernel += python_helper(name);
    const auto package = notebook_package();
    const auto read = [](const std::string& text) {
        return sys::format("open(0,'rb',0,closefd=False).read({})", text.size());
    };
    start.source = kernel + package;
    start.argv.back() = "-c";
    start.argv.push_back(
        sys::format("exec(compile({},'<agentbox>','exec'),{{'PACKAGE':{}}})", read(kernel), read(package)));
}

}  // namespace agentbox::host
