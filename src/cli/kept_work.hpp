#pragma once

#include <string>

#include <agentbox/result.hpp>

// Work that could not go where the user asked exists nowhere else. It goes to a new folder under
// $XDG_STATE_HOME/agentbox/kept, or failing that in the temporary folder, and a note says which.
namespace agentbox::cli {

void keep_files(const Result& result);
void keep_changes(const Changes& changes);

/// The note is lost with a terminal that has closed, so a shell repeats those for its overlay, or for none.
void mention_kept_work(const std::string& overlay);

}  // namespace agentbox::cli
