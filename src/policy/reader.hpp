#pragma once

// Some of toml++'s assertions are false for bad input that it goes on to refuse. They would abort a debug
// build, and with NDEBUG the compiler may assume them.
#pragma push_macro("NDEBUG")
#undef NDEBUG
#define TOML_ASSERT(condition) static_assert(true)  // NOLINT(cppcoreguidelines-macro-usage)
#include <toml++/toml.h>
#pragma pop_macro("NDEBUG")

#include <agentbox/grants.hpp>

namespace agentbox::policy {

/// An error names the file and line of a value that has them. A relative path starts at that file's folder.
Policy read_policy(const toml::table& document);
Manifest read_manifest(const toml::table& document);

}  // namespace agentbox::policy
