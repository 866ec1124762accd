#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/git_messages.hpp"
#include "base/sys/immovable.hpp"
#include "helpers/git/libgit2.hpp"

namespace agentbox::git {

struct Object {
    git_object_t type;
    std::string bytes;
};

/// An object to copy. Its name in a tree helps to find others that are like it.
struct Wanted {
    std::string id;
    git_object_t type = GIT_OBJECT_ANY;
    std::string name{};
};

/// The host's objects and the cell's. Ids are in hex.
class ObjectStore {
public:
    enum class Side : bool { host, cell };

    ObjectStore() = default;
    virtual ~ObjectStore() = default;
    AGENTBOX_IMMOVABLE(ObjectStore);

    /// Nothing if the host lacks it, and GIT_OBJECT_ANY if its type is not known.
    virtual std::optional<git_object_t> type_on_host(const std::string& id) = 0;

    /// Nothing if that side lacks it, or if its bytes do not have that id.
    virtual std::optional<Object> try_read(const std::string& id, Side side) = 0;

    /// Writes objects of the cell's in the folder for checked ones.
    virtual void copy(const std::vector<Wanted>& objects) = 0;
};

std::unique_ptr<ObjectStore> open_sha1_store(const protocol::CheckObjects& job);

/// libgit2 cannot read SHA-256 repositories. This store reads only their loose objects.
std::unique_ptr<ObjectStore> open_sha256_store(const protocol::CheckObjects& job);

}  // namespace agentbox::git
