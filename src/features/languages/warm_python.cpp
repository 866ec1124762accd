#include "features/languages/warm_python.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::languages {
namespace {

// Variables with these prefixes are read by the loader, libc, the interpreter or native libraries, where we
// cannot observe it.
constexpr std::string_view startup_prefixes =
    "PYTHON _PYTHON __PYVENV SETUPTOOLS_ LD_ LC_ LANG LOCPATH GCONV_ GLIBC_ MALLOC_ TZDIR OPENSSL_ OMP_ "
    "GOMP_ KMP_ MKL_ OPENBLAS_ NPY_";

bool is_module_name(std::string_view name) {
    const auto is_sign = [](char letter) {
        return static_cast<unsigned char>(letter) < '0' && letter != '.';
    };
    return !name.empty() && !name.starts_with('.') && std::ranges::none_of(name, is_sign) &&
           sys::is_utf8(name);
}

}  // namespace

std::string python_text(std::string_view bytes) {
    return sys::format("bytes.fromhex('{}').decode(errors='surrogateescape')", sys::to_hex(bytes));
}

std::string template_script(const std::string& folder, const std::vector<std::string>& preload,
                            bool is_for_one_call) {
    for (const auto& name : preload) {
        if (is_module_name(name)) continue;
        throw PolicyError{sys::format(R"(preload: {} is not a module's name; give one like "numpy.linalg")",
                                      sys::quoted(name))};
    }
    // It runs in a namespace of its own, so __main__ stays as the program expects to find it.
    return sys::format(
        "exec(compile(__loader__.get_data({0}), {0}, 'exec'), dict(__name__='agentbox_template', native={1}, "
        "preload={2}, is_for_one_call={3}))\n",
        python_text(folder + "/template.py"),
        python_text(folder + (is_for_one_call ? "/one-call.so" : "/native.so")),
        python_text(sys::joined(preload, " ")), is_for_one_call ? "True" : "False");
}

bool matters_at_startup(const std::string& variable, const protocol::TemplateReady& preloaded) {
    const auto leads = [&](std::string_view prefix) { return variable.starts_with(prefix); };
    return std::ranges::any_of(sys::split(startup_prefixes, " "), leads) ||
           std::ranges::count(preloaded.variables, variable) > 0;
}

bool shadows_module(std::string_view name, const protocol::TemplateReady& preloaded) {
    const auto top = name.substr(0, name.find('/'));
    const auto dot = top.find('.');
    const bool importable = dot == std::string_view::npos || top.ends_with(".py") || top.ends_with(".pyc") ||
                            top.ends_with(".so");
    return importable && std::ranges::count(preloaded.modules, top.substr(0, dot)) > 0;
}

}  // namespace agentbox::languages
