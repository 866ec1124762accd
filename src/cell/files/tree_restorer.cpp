// Puts back the files of a checkpoint. See saved_tree.hpp.

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/tree.hpp"
#include "cell/files/open_folder.hpp"

namespace agentbox::cell {
namespace {

std::array<timespec, 2> only_modified(const Metadata& metadata) {
    return {{{0, UTIME_OMIT}, {metadata.modified.first, metadata.modified.second}}};
}

/// An owner that the cell has no id for, as a file of the host's may have, cannot be given back.
void check_owner(int result) {
    if (result != 0 && errno != EINVAL && errno != EPERM) sys::throw_failure(errno, "set the owner");
}

/// Changes only what differs, since in an overlay any change copies the file up.
void restore_metadata(int fd, const SavedNode& wanted) {
    const SavedNode now = describe(-1, {}, FileStatus::of(fd).value_or(FileStatus{}), fd);
    const auto& [mode, user, group, modified] = wanted.metadata;
    const bool changes_owner = now.metadata.user != user || now.metadata.group != group;
    const bool changes_attributes = now.attributes != wanted.attributes;
    if (changes_owner) check_owner(::fchown(fd, user, group));
    if (changes_attributes) {
        ::fchmod(fd, S_IRWXU);
        for (const auto& [name, value] : now.attributes) ::fremovexattr(fd, name.c_str());
        for (const auto& [name, value] : wanted.attributes)
            ::fsetxattr(fd, name.c_str(), value.data(), value.size(), 0);
    }
    if (changes_owner || changes_attributes || now.metadata.mode != mode)
        sys::check(::fchmod(fd, mode & 07777U), "set the mode");
    // Only its owner may set a folder's time, while others may have moved it.
    if (now.metadata.modified != modified && ::futimens(fd, only_modified(wanted.metadata).data()) != 0 &&
        !S_ISDIR(mode))
        sys::throw_failure(errno, "set the time");
}

class TreeRestorer {
public:
    explicit TreeRestorer(const TreeContext& context) : context_{context} {}

    void run(const SavedNode& saved) {
        OpenFolder top{context_};
        restore_folder(top, saved);
        if (first_error_) std::rethrow_exception(first_error_);
    }

private:
    using Status = std::optional<FileStatus>;

    void restore_folder(OpenFolder& folder, const SavedNode& wanted) {
        auto names = folder.names_to_compare(wanted.shows_lower);
        for (const auto& [name, child] : wanted.children) names.insert(name);
        for (const auto& name : names) {
            try {
                at_path(folder, name, [&] { restore_name(folder, name, wanted); });
            } catch (const PathError&) {
                if (!first_error_) first_error_ = std::current_exception();
            }
        }
        restore_metadata(folder.fd(), wanted);
        folder.keep_mode();
    }

    void restore_name(OpenFolder& folder, const std::string& name, const SavedNode& parent) {
        Status status = FileStatus::of(folder.fd(), name);
        if (folder.is_passed_over(name, status)) return;
        const auto child = parent.children.find(name);
        SavedTree wanted = child != parent.children.end() ? child->second : nullptr;
        if (child == parent.children.end() && parent.shows_lower)
            wanted = describe_lower(folder.lower(), name);

        const mode_t type = wanted ? wanted->metadata.mode & S_IFMT : 0;
        if (status && (status->metadata.mode & S_IFMT) != type) remove(folder, name, status);
        if (type == 0) return;
        if (type != S_IFDIR) return restore_leaf(folder, name, status, wanted);
        if (!status) {
            folder.make_writable();
            sys::check(::mkdirat(folder.fd(), name.c_str(), S_IRWXU), "make");
        }
        OpenFolder inner{folder, name};
        restore_folder(inner, *wanted);
    }

    void remove(OpenFolder& folder, const std::string& name, Status& status) {
        const bool is_folder = std::exchange(status, std::nullopt).value_or(FileStatus{}).is_folder();
        folder.make_writable();
        if (is_folder && folder.is_at_deepest()) {
            sys::check(sys::try_remove_tree(name, folder.fd()) ? 0 : -1, "remove");
            return;
        }
        if (is_folder) {
            OpenFolder inner{folder, name};
            for (const auto& each : inner.names_to_compare(false)) {
                Status found = FileStatus::of(inner.fd(), each);
                if (found && !inner.is_passed_over(each, found)) remove(inner, each, found);
            }
        }
        sys::check(::unlinkat(folder.fd(), name.c_str(), is_folder ? AT_REMOVEDIR : 0), "remove");
    }

    void restore_leaf(OpenFolder& folder, const std::string& name, const Status& status,
                      const SavedTree& wanted) {
        const std::pair key{wanted->file, wanted->content.get()};
        if (const auto first = first_names_.find(key); first != first_names_.end())
            return restore_other_name(folder, name, status, first->second);
        S_ISREG(wanted->metadata.mode) ? restore_file(folder, name, status, wanted)
                                       : restore_other(folder, name, status, *wanted);
        if (const auto now = wanted->has_other_names ? FileStatus::of(folder.fd(), name) : std::nullopt)
            first_names_[key] = {folder.path_of(name), now->id};
    }

    /// A link, pipe or socket.
    void restore_other(OpenFolder& folder, const std::string& name, Status status, const SavedNode& wanted) {
        const auto& [mode, user, group, modified] = wanted.metadata;
        if (status && (status->metadata.mode != mode || status->has_other_names ||
                       describe(folder.fd(), name, *status, -1).target != wanted.target))
            remove(folder, name, status);
        if (status && status->metadata == wanted.metadata) return;
        if (!status) {
            folder.make_writable();
            const mode_t mask = ::umask(0);
            const int made = S_ISLNK(mode) ? ::symlinkat(wanted.target.c_str(), folder.fd(), name.c_str())
                                           : ::mknodat(folder.fd(), name.c_str(), mode, 0);
            ::umask(mask);
            sys::check(made, "make");
        }
        check_owner(::fchownat(folder.fd(), name.c_str(), user, group, AT_SYMLINK_NOFOLLOW));
        ::utimensat(folder.fd(), name.c_str(), only_modified(wanted.metadata).data(), AT_SYMLINK_NOFOLLOW);
    }

    void restore_file(OpenFolder& folder, const std::string& name, const Status& status,
                      const SavedTree& wanted) {
        const auto version = status ? context_.versions.certain_version(*status) : nullptr;
        if (version && (version == wanted || *version == *wanted)) return;
        const sys::Fd file = restore_content(folder, name, status, *wanted);
        restore_metadata(file.get(), *wanted);
        const auto now = FileStatus::of(file.get());
        if (!now) return;
        context_.versions.note(context_.place, name, *now, wanted);
        if (wanted->changed_in_lower != 0 && context_.copies_of_lower != nullptr)
            (*context_.copies_of_lower)[folder.path_of(name)] = *now;
    }

    /// The same file is written in place, for a process that has it open. Another file is replaced, since a
    /// later checkpoint's interpreter may have it mapped.
    sys::Fd restore_content(OpenFolder& folder, const std::string& name, Status status,
                            const SavedNode& wanted) {
        sys::Fd in_lower;
        if (!wanted.content)
            in_lower = sys::Fd{sys::check(
                sys::try_open_beneath(folder.lower(), name, O_RDONLY | O_NONBLOCK | O_NOCTTY, false)
                    .release(),
                "open")};
        const Region source = wanted.content ? wanted.content->region() : Region{in_lower.get()};

        const auto* known = status ? context_.versions.find(*status) : nullptr;
        const bool is_same_file = known != nullptr && known->file == wanted.file;
        if (status && status->size == wanted.size && (is_same_file || !status->has_other_names)) {
            sys::Fd file = open_despite_mode(context_.proc, folder.fd(), name, O_RDONLY, S_IRUSR);
            if (have_same_bytes(source, {file.get()}, wanted.size)) return file;
        }
        sys::Fd file;
        if (is_same_file)
            file = open_despite_mode(context_.proc, folder.fd(), name, O_RDWR, S_IRUSR | S_IWUSR);
        if (!is_same_file) {
            if (status) remove(folder, name, status);
            folder.make_writable();
            file = sys::open_at(folder.fd(), name, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
        }
        sys::check(::ftruncate(file.get(), wanted.size), "write");
        copy_differences(source, {file.get()}, wanted.size);
        return file;
    }

    struct FirstName {
        std::string path;
        FileId id;
    };

    void restore_other_name(OpenFolder& folder, const std::string& name, Status status,
                            const FirstName& first) {
        if (status && status->id == first.id) return;
        if (status) remove(folder, name, status);
        const auto inner = first.path.substr(sys::join(context_.place.path, "").size());
        const sys::Fd parent =
            sys::try_open_beneath(context_.place.top.get(), sys::parent_of(inner), O_PATH, false);
        folder.make_writable();
        sys::check(
            parent ? ::linkat(parent.get(), sys::name_of(inner).c_str(), folder.fd(), name.c_str(), 0) : -1,
            "link");
    }

    const TreeContext& context_;
    /// Of the files that have several.
    std::map<std::pair<FileId, const StoredContent*>, FirstName> first_names_;
    std::exception_ptr first_error_;
};

}  // namespace

void restore_tree(const TreeContext& context, const SavedNode& saved) {
    TreeRestorer{context}.run(saved);
}

}  // namespace agentbox::cell
