#pragma once

#include <sys/stat.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cell/files/content_store.hpp"
#include "cell/files/shared_mappings.hpp"

// The files of a checkpoint. Of an overlay, only what the cell has changed is saved, and the rest is read
// from the lower layers when it is needed. An overlay's layers must not be written while it is mounted, so
// the upper one is used only to learn which names to look at.
namespace agentbox::cell {

/// Tells a file from any other, including a later one that has its inode.
struct FileId {
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    std::int64_t born = 0;
    auto operator<=>(const FileId&) const = default;
};

/// What a rollback puts back, apart from content.
struct Metadata {
    mode_t mode = 0;  ///< With the type.
    uid_t user = 0;
    gid_t group = 0;
    std::pair<std::int64_t, std::uint32_t> modified{};  ///< Seconds and nanoseconds.
    bool operator==(const Metadata&) const = default;
};

struct FileStatus {
    FileId id;
    Metadata metadata;
    off_t size = 0;
    bool has_other_names = false;
    bool is_mount = false;
    std::int64_t changed = 0;
    std::int64_t accessed = 0;

    /// An empty name is `folder` itself. Returns nothing if there is no such name.
    static std::optional<FileStatus> of(int folder, const std::string& name = {});
    [[nodiscard]] bool is_folder() const { return S_ISDIR(metadata.mode); }
};

struct SavedNode;
using SavedTree = std::shared_ptr<const SavedNode>;

/// One version of a file, link or folder. Checkpoints share those that have not changed.
struct SavedNode {
    FileId file;  ///< The same in all versions of one file.
    Metadata metadata;
    std::vector<std::pair<std::string, std::string>> attributes{};

    off_t size = 0;
    bool has_other_names = false;
    std::string target{};
    std::shared_ptr<const StoredContent> content{};  ///< Null if the bytes are still in the lower layers.
    std::int64_t changed_in_lower = 0;

    bool shows_lower = false;  ///< The names that are not in `children` are as the lower layers have them.
    std::map<std::string, SavedTree> children{};  ///< Null for a name that has been removed.

    bool operator==(const SavedNode&) const = default;
};

/// One of the cell's own writable places.
struct WritablePlace {
    std::string path;
    sys::Fd top;
    int upper = -1;  ///< These two are the tops of an overlay's layers, if the place is in one.
    int lower = -1;
    std::string path_in_overlay = ".";
    bool records_mappings = false;  ///< Mapping a file moves one of its times.
};

/// Remembers which version each file of the cell was when it was last saved or restored, so that it need not
/// be read again.
class KnownVersions {
public:
    struct Known {
        FileId file;  ///< As in SavedNode.
        std::weak_ptr<const SavedNode> version;
        SavedTree from_lower;  ///< Keeps `version` alive if no checkpoint has it.
        std::int64_t changed = 0;
        std::int64_t accessed = 0;
        bool may_change_unseen = false;
        std::uint64_t round = 0;
    };

    /// A round is one pass over all the places, during which no program runs.
    void begin_round(int proc);
    /// Forgets the files that the round did not meet.
    void end_round();

    [[nodiscard]] const Known* find(const FileStatus& status) const;

    /// The version that the file is sure to be, or null.
    SavedTree certain_version(const FileStatus& status);

    void note(const WritablePlace& place, const std::string& name, const FileStatus& status,
              const SavedTree& version);

private:
    std::map<FileId, Known> known_;
    std::uint64_t round_ = 0;
    int proc_ = -1;
    std::int64_t recent_ = 0;
    std::optional<SharedMappings> mappings_;
};

/// What saving and restoring work with. All its users throw std::system_error.
struct TreeContext {
    const WritablePlace& place;
    const std::set<std::string>& passed_over;  ///< Whole paths, such as those of inputs.
    KnownVersions& versions;
    ContentStore& store;
    int proc = -1;
    /// If set, restore_tree adds each file that it copies from the lower layers, by its whole path.
    std::map<std::string, FileStatus>* copies_of_lower = nullptr;
};

SavedTree save_tree(const TreeContext& context);

/// Adds to each tree the lower layers' present version of all that the cell has changed since it was saved.
/// The host may then replace those.
void add_lower_versions(const TreeContext& context, const std::vector<SavedTree*>& trees);

/// Moves each folder that has been moved since back to its place, for a process that works in it. It does
/// what it can, and restore_tree does the rest.
void move_folders_back(const TreeContext& context, const SavedNode& saved);

/// Restores all that it can, and then throws the first error.
void restore_tree(const TreeContext& context, const SavedNode& saved);

}  // namespace agentbox::cell
