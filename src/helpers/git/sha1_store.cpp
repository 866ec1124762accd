#include <git2/sys/repository.h>

#include "base/sys/path.hpp"
#include "helpers/git/object_store.hpp"

namespace agentbox::git {
namespace {

git_oid to_oid(const std::string& id) {
    git_oid oid{};
    check_git(::git_oid_fromstr(&oid, id.c_str()));
    return oid;
}

Owned<git_odb> open_objects(const std::string& folder) {
    return folder.empty() ? make_owned(::git_odb_free, ::git_odb_new)
                          : make_owned(::git_odb_free, ::git_odb_open, folder.c_str());
}

class Sha1Store final : public ObjectStore {
public:
    explicit Sha1Store(const protocol::CheckObjects& job)
        : output_{sys::join(job.scratch, protocol::checked_objects) + "/pack"},
          hosts_{open_objects(job.host_objects)},
          cells_{open_objects(sys::join(job.scratch, protocol::cell_objects))} {
        check_git(::git_libgit2_opts(GIT_OPT_ENABLE_STRICT_HASH_VERIFICATION, 1));
    }

    std::optional<git_object_t> type_on_host(const std::string& id) override {
        const auto oid = to_oid(id);
        std::size_t size = 0;
        git_object_t type = GIT_OBJECT_ANY;
        if (::git_odb_exists(hosts_.get(), &oid) != 1) return std::nullopt;
        check_git(::git_odb_read_header(&size, &type, hosts_.get(), &oid));
        return type;
    }

    std::optional<Object> try_read(const std::string& id, Side side) override {
        const auto oid = to_oid(id);
        git_odb_object* found = nullptr;
        if (::git_odb_read(&found, (side == Side::host ? hosts_ : cells_).get(), &oid) != 0)
            return std::nullopt;
        const Owned<git_odb_object> object{found, ::git_odb_object_free};
        return Object{::git_odb_object_type(found),
                      {static_cast<const char*>(::git_odb_object_data(found)), ::git_odb_object_size(found)}};
    }

    /// libgit2 makes the pack's index by hashing the pack's contents again.
    void copy(const std::vector<Wanted>& objects) override {
        if (objects.empty()) return;
        const auto repository = make_owned(::git_repository_free, ::git_repository_wrap_odb, cells_.get());
        const auto config = make_owned(::git_config_free, ::git_config_new);
        check_git(::git_repository_set_config(repository.get(), config.get()));
        const auto pack = make_owned(::git_packbuilder_free, ::git_packbuilder_new, repository.get());
        for (const auto& object : objects) {
            const auto oid = to_oid(object.id);
            check_git(::git_packbuilder_insert(pack.get(), &oid, object.name.c_str()));
        }
        check_git(::git_packbuilder_write(pack.get(), output_.c_str(), 0, nullptr, nullptr));
    }

private:
    std::string output_;
    Owned<git_odb> hosts_;
    Owned<git_odb> cells_;
};

}  // namespace

std::unique_ptr<ObjectStore> open_sha1_store(const protocol::CheckObjects& job) {
    return std::make_unique<Sha1Store>(job);
}

}  // namespace agentbox::git
