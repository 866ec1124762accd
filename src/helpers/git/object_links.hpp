#pragma once

#include <vector>

#include "helpers/git/object_store.hpp"

namespace agentbox::git {

class BadObject : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The objects that this one refers to, apart from a submodule's commits. Throws BadObject if it is
/// malformed, or is a tree with a name that would leave the working tree or enter `.git`.
std::vector<Wanted> links_of(const Object& object, const std::string& id);

protocol::NewCommit describe_commit(const Object& commit, const std::string& id);

}  // namespace agentbox::git
