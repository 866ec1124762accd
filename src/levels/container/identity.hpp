#pragma once

#include <map>
#include <optional>

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"

namespace agentbox::levels {

/// An empty folder in the spawner's own mount namespace, on which trees of mounts are assembled. It covers
/// nothing that a cell could be given.
inline constexpr const char* staging_mount_point = "/dev/pts";

/// Who cells are on the host. An ordinary user's cells are that user. Root's are a user of their own.
///
/// A cell with users of its own needs a range of ids. Root has one that is the same for every Sandbox,
/// because the stored layers are owned by it. An ordinary user is the cell's root, and the rest are
/// subordinate ids.
class Identity {
public:
    /// Chooses the user, but changes nothing.
    explicit Identity(const protocol::Plan& plan);

    /// The host's number for the cells' user and group, or for their root, if it is not the spawner's own.
    [[nodiscard]] std::optional<unsigned> separate_user() const { return separate_user_; }

    /// Whether cells that have users must make do with one id. Ask after enter_namespaces.
    [[nodiscard]] bool has_one_id() const { return !has_range_; }

    /// The spawner's number for the user that programs usually are, if it is not the spawner's own.
    [[nodiscard]] std::optional<unsigned> usual_user() const;

    /// Gives the spawner a mount namespace of its own, and the right to mount in it.
    void enter_namespaces();

    /// In a template: becomes the cells' user, with no capabilities. Where they have users, it becomes their
    /// root.
    void become_cell_user() const;

    /// Idmaps an unattached tree so that `owner`'s files are the cells' own. Returns false where the kernel
    /// cannot. An overlay can copy a file up only if its group is mapped too.
    bool try_idmap(int tree, unsigned owner, std::optional<unsigned> group = std::nullopt);

private:
    void enter_as_root();
    void enter_as_user();

    std::optional<unsigned> kept_group_;  ///< A root host's cells are in no other group of the host.
    std::optional<protocol::UserPlan> users_;
    std::optional<protocol::SubordinateIds> subordinate_ids_;
    bool has_range_ = false;
    std::optional<unsigned> separate_user_;
    sys::Fd template_namespace_;
    std::map<std::pair<unsigned, std::optional<unsigned>>, sys::Fd> idmaps_;
};

}  // namespace agentbox::levels
