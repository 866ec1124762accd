// Undoes the renaming of folders. See saved_tree.hpp.

#include <cstdio>
#include <optional>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "cell/files/open_folder.hpp"

namespace agentbox::cell {
namespace {

constexpr int most_moves = 100;  // Each takes a walk of the tree.

class FolderMover {
public:
    FolderMover(const TreeContext& context, const SavedNode& saved) : context_{context} {
        note_places(saved, "");
    }

    /// Tries the misplaced folder that belongs nearest the top. Returns whether there was one.
    bool try_next() {
        std::optional<Move> move;
        find_next(OpenFolder{context_}, "", move);
        if (!move) return false;
        places_.erase(move->folder);
        const auto open_parent = [&](const std::string& path) {
            return sys::try_open_beneath(context_.place.top.get(), sys::parent_of(path), O_PATH, false);
        };
        const sys::Fd from = open_parent(move->from);
        const sys::Fd to = open_parent(move->to);
        // What has taken its place goes where it is now.
        for (const unsigned flags : {RENAME_NOREPLACE, RENAME_EXCHANGE}) {
            if (::renameat2(from.get(), sys::name_of(move->from).c_str(), to.get(),
                            sys::name_of(move->to).c_str(), flags) == 0)
                break;
        }
        return true;
    }

private:
    struct Move {
        FileId folder;
        std::string from;
        std::string to;
    };

    void find_next(const OpenFolder& folder, const std::string& path, std::optional<Move>& best) const {
        for (const auto& name : folder.names_to_compare(true)) {
            const auto status = FileStatus::of(folder.fd(), name);
            if (!status || !status->is_folder() || folder.is_passed_over(name, status)) continue;
            const auto* known = context_.versions.find(*status);
            const auto inner = sys::join(path, name);
            const auto place = known != nullptr ? places_.find(known->file) : places_.end();
            if (place != places_.end() && place->second != inner &&
                (!best || place->second.size() < best->to.size()))
                best = {place->first, inner, place->second};
            if (!folder.is_at_deepest()) find_next(OpenFolder{folder, name}, inner, best);
        }
    }

    void note_places(const SavedNode& folder, const std::string& path) {
        for (const auto& [name, child] : folder.children) {
            if (!child || !S_ISDIR(child->metadata.mode)) continue;
            places_[child->file] = sys::join(path, name);
            note_places(*child, sys::join(path, name));
        }
    }

    const TreeContext& context_;
    std::map<FileId, std::string> places_;  ///< Of the folders that have not been tried yet.
};

}  // namespace

void move_folders_back(const TreeContext& context, const SavedNode& saved) try {
    FolderMover mover{context, saved};
    for (int moves = 0; moves < most_moves && mover.try_next();) ++moves;
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
}

}  // namespace agentbox::cell
