#pragma once

#include <git2.h>

#include <memory>
#include <stdexcept>

namespace agentbox::git {

/// Throws libgit2's last error if the result is a failure.
inline void check_git(int result) {
    if (result >= 0) return;
    const git_error* const error = ::git_error_last();
    throw std::runtime_error{error != nullptr ? error->message : "libgit2 failed"};
}

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

/// Calls one of libgit2's functions that make an object.
template <class Object, class Make, class... Arguments>
Owned<Object> make_owned(void (*free)(Object*), Make make, Arguments... arguments) {
    Object* object = nullptr;
    check_git(make(&object, arguments...));
    return {object, free};
}

}  // namespace agentbox::git
