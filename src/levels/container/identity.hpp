#pragma once

#include <map>
#include <optional>

#include "base/sys/fd.hpp"

namespace agentbox::levels {

/// An empty folder in the spawner's own mount namespace, on which trees of mounts are assembled. It covers
/// nothing that a cell could be given.
inline constexpr const char* staging_mount_point = "/dev/pts";

/// Who cells are on the host. An ordinary user's cells are that user. Root's are a user of their own.
class Identity {
public:
    /// Chooses the user, but changes nothing. A root host's cells are in no group of the host but
    /// `kept_group`.
    explicit Identity(std::optional<unsigned> kept_group);

    /// The host's number for the cells' user and group, if it is not the spawner's own.
    [[nodiscard]] std::optional<unsigned> separate_user() const { return separate_user_; }

    /// Gives the spawner a mount namespace of its own, and the right to mount in it.
    void enter_namespaces();

    /// In a template: becomes the cells' user, with no capabilities.
    void become_cell_user() const;

    /// Idmaps an unattached tree so that `owner`'s files are the cells' own. Returns false where the kernel
    /// cannot. An overlay can copy a file up only if its group is mapped too.
    bool try_idmap(int tree, unsigned owner, std::optional<unsigned> group = std::nullopt);

private:
    std::optional<unsigned> kept_group_;
    std::optional<unsigned> separate_user_;
    sys::Fd template_namespace_;
    std::map<std::pair<unsigned, std::optional<unsigned>>, sys::Fd> idmaps_;
};

}  // namespace agentbox::levels
