#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "base/sys/fd.hpp"

namespace agentbox::launcher {

/// The folder of the helper programs, which is beside this library.
const std::filesystem::path& helper_folder();

struct Helper {
    pid_t pid;
    sys::Fd socket;
};

/// Starts a program from helper_folder(), in a new Unix session.
Helper start_helper(const std::string& name);

}  // namespace agentbox::launcher
