#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/sys/fd.hpp"

namespace agentbox::cell {

/// The host's edits that the cell has just been shown, and that no program has read yet.
///
/// An edit takes a moment to arrive. A program such as `sed -i` may read the old version meanwhile, and write
/// its result just after the new one has come. That result must not be taken for a change to the new version.
class UnreadEdits {
public:
    /// `view` is the overlay's top.
    void add(int view, const std::string& path);
    void forget(const std::string& path);

    /// Whether a version that the cell made at the time `changed` may lack the edit. Forgets the edit.
    bool may_be_missed_by(const std::string& path, std::int64_t changed);

    /// Gives back the watches of edits that came too long ago for that.
    void forget_old();

private:
    struct Edit {
        std::int64_t shown = 0;
        int watch = -1;
    };

    void read_events();

    sys::Fd inotify_;
    std::map<std::string, Edit> edits_;
    std::map<int, std::string> watched_;
};

}  // namespace agentbox::cell
