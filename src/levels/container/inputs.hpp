#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/protocol/hide_patterns.hpp"
#include "base/sys/fd.hpp"
#include "levels/container/folder_scan.hpp"
#include "levels/container/identity.hpp"

namespace agentbox::levels {

/// Turns declared paths into trees of mounts that a cell can read, whoever owns them, and do no more with.
///
/// A read-only bind would still let a cell connect to a socket in it, or use a pipe. So a folder is shown
/// through an overlay, whose inodes are its own. Where no overlay can be made, existing sockets and pipes are
/// covered.
class Inputs {
public:
    Inputs(Identity& identity, std::uint64_t most_copied, protocol::HidePatterns hiding,
           std::string always_hidden)
        : identity_{identity},
          most_copied_{most_copied},
          hiding_{std::move(hiding)},
          always_hidden_{std::move(always_hidden)} {}

    /// A new unattached tree. Throws PolicyError if the path cannot be shown.
    sys::Fd open(const std::string& path);

    /// Returns the lower layers for a cell's overlay of a folder, the top one first. The folder is walked
    /// only to find hidden paths.
    std::vector<sys::Fd> open_layers(const std::string& path);

private:
    template <class Open>
    auto with_staging_mount(const std::string& path, sys::Submounts submounts, Open open);

    [[nodiscard]] std::vector<std::string> hidden_in(const std::string& path) const;
    std::string mask_for(int source, const std::string& path);
    sys::Fd tree_for(int source, const std::string& path);
    sys::Fd folder_tree(int source, const std::string& path);
    bool make_readable(int tree, bool all_public);
    std::string copy_of(int source, const std::string& path);
    sys::Fd try_overlay(const std::string& mask, const std::string& lower);
    sys::Fd assemble(sys::Fd base, const std::vector<std::pair<std::string, sys::Fd>>& parts);
    std::string new_place();

    Identity& identity_;
    HostMounts host_mounts_;
    std::uint64_t most_copied_;
    protocol::HidePatterns hiding_;
    std::string always_hidden_;        ///< The folder of other cells' files.
    std::vector<std::string> hidden_;  ///< Absolute paths to hide in the input that is being opened.
    unsigned places_ = 0;
};

}  // namespace agentbox::levels
