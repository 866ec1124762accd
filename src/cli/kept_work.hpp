#pragma once

#include <string>

#include <agentbox/result.hpp>

// Keeps files and changes that could not be saved where the user asked, since they exist nowhere else. They
// go to a new folder under $XDG_STATE_HOME/agentbox/kept, or failing that in the temporary folder, and the
// user is told which.
namespace agentbox::cli {

void keep_files(const Result& result);
void keep_changes(const Changes& changes);

/// Lists the folders that were kept earlier for this overlay, or for none. A shell does so at its start,
/// because the first message is lost if the terminal had closed.
void mention_kept_work(const std::string& overlay);

}  // namespace agentbox::cli
