#pragma once

#include <set>
#include <string>

#include "cell/files/saved_tree.hpp"

// How saving and restoring reach files. A program may have made these anything, so no link is followed and no
// mount is entered.
namespace agentbox::cell {

/// Opens a file or folder. A program may have taken away its own permissions, and init may be the same user.
/// So this adds the owner's `needed` ones for as long as it takes.
sys::Fd open_despite_mode(int proc, int folder, const std::string& name, int flags, mode_t needed);

/// All of a SavedNode but its content and children. `opened` is the file or folder, or -1 for anything else.
SavedNode describe(int folder, const std::string& name, const FileStatus& status, int opened);

/// What a folder of the lower layers has of this name, or null. `lower` may be -1.
SavedTree describe_lower(int lower, const std::string& name);

/// A folder as the cell sees it, and in the layers of its overlay. While this lives, the folder can be
/// listed.
class OpenFolder {
public:
    explicit OpenFolder(const TreeContext& context);
    OpenFolder(const OpenFolder& parent, const std::string& name);
    ~OpenFolder();
    AGENTBOX_IMMOVABLE(OpenFolder);

    [[nodiscard]] int fd() const { return fd_.get(); }
    /// -1 if the lower layers have no such folder.
    [[nodiscard]] int lower() const { return lower_.get(); }
    [[nodiscard]] bool shows_lower() const { return shows_lower_; }
    [[nodiscard]] bool is_at_deepest() const;
    /// As it was when it was opened.
    [[nodiscard]] const FileStatus& status() const { return status_; }
    [[nodiscard]] std::string path_of(const std::string& name) const;

    /// The names that may differ from a version of this folder that does or does not show the lower layers.
    [[nodiscard]] std::set<std::string> names_to_compare(bool with_one_that_shows_lower) const;

    [[nodiscard]] bool is_passed_over(const std::string& name, const std::optional<FileStatus>& status) const;

    /// Call this before adding or removing a name.
    void make_writable();
    /// The caller has given the folder a mode, which must stay.
    void keep_mode() { is_unlocked_ = false; }

private:
    void open(int parent, const std::string& name);
    void open_layers(int upper, int lower, const std::string& path);

    const TreeContext& context_;
    std::string path_;
    int depth_ = 0;
    FileStatus status_;
    sys::Fd fd_;
    sys::Fd upper_;
    sys::Fd lower_;
    bool shows_lower_ = false;
    bool is_unlocked_ = false;
};

/// An error that names its file.
class PathError : public std::system_error {
public:
    PathError(std::error_code code, std::string path) : std::system_error{code}, path_{std::move(path)} {}
    [[nodiscard]] const std::string& path() const { return path_; }

private:
    std::string path_;
};

template <class Action>
auto at_path(const OpenFolder& folder, const std::string& name, Action action) {
    try {
        return action();
    } catch (const PathError&) {
        throw;
    } catch (const std::system_error& error) {
        throw PathError{error.code(), folder.path_of(name)};
    }
}

}  // namespace agentbox::cell
