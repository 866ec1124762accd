#pragma once

#include <sys/types.h>

#include <string>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::sys {

/// New contents for a path. They are written beside it, and take its place only at commit(), so a failure
/// leaves the old file. Links are followed. A pipe or device has nothing to keep, and is written directly.
class ReplacementFile {
public:
    /// `mode` is for a path that does not exist yet. `flags` are added when a pipe or device is opened.
    ReplacementFile(const std::string& path, mode_t mode, int flags = 0);
    ~ReplacementFile();
    AGENTBOX_IMMOVABLE(ReplacementFile);

    [[nodiscard]] int fd() const { return file_.get(); }
    void commit();

private:
    [[nodiscard]] std::string path_in_proc() const;

    std::string target_;     ///< Empty if it is written directly.
    std::string temporary_;  ///< Empty while the file has no name.
    Fd file_;
};

/// Gives an open file the owner and access list of the one at `name` in `folder`, and then `mode`. If the
/// group cannot be kept, the new group gets no more than everyone does.
void inherit_access(int file, int folder, const std::string& name, mode_t mode);

}  // namespace agentbox::sys
