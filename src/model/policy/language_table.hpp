#pragma once

#include <map>
#include <string>
#include <string_view>

#include <agentbox/policy.hpp>

namespace agentbox::policy {

struct BuiltInLanguage {
    std::string_view name;
    std::string_view aliases;
    std::string_view extensions;
    std::string_view package;  ///< The Debian package that provides the language.
    std::string_view file;
    std::string_view compile;
    std::string_view run;
};

/// By name or alias, in any case.
const BuiltInLanguage* find_built_in(std::string_view name);

/// The same, but null if `defined` has taken that alias for a language of its own.
const BuiltInLanguage* find_built_in(const std::string& name, const std::map<std::string, Language>& defined);

/// Whether it could run with nothing from a built-in row.
bool is_complete(const Language& language);

/// The built-in rows, with the policy's laid over them.
std::map<std::string, Language> language_table(const Policy& policy);

}  // namespace agentbox::policy
