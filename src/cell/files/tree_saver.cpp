// Saves the files of a checkpoint. See saved_tree.hpp.

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "cell/files/open_folder.hpp"

namespace agentbox::cell {
namespace {

class TreeSaver {
public:
    explicit TreeSaver(const TreeContext& context) : context_{context} {}

    SavedTree save_folder(const OpenFolder& folder) {
        SavedNode node = describe(-1, {}, folder.status(), folder.fd());
        node.shows_lower = folder.shows_lower();
        for (const auto& name : folder.names_to_compare(folder.shows_lower())) {
            at_path(folder, name, [&] {
                const auto status = FileStatus::of(folder.fd(), name);
                if (folder.is_passed_over(name, status)) return;
                node.children.emplace_hint(node.children.end(), name,
                                           status ? save(folder, name, *status) : nullptr);
            });
        }
        return shared({}, folder.status(), std::move(node));
    }

    /// `folder` is the cell's, at the place of `saved`.
    SavedTree with_lower_versions(const OpenFolder& folder, const SavedTree& saved) {
        if (!saved->shows_lower) return saved;
        SavedNode node = *saved;
        for (const auto& name : folder.names_to_compare(true)) {
            const auto status = FileStatus::of(folder.fd(), name);
            if (folder.is_passed_over(name, status)) continue;
            const auto [child, is_new] = node.children.try_emplace(name);
            SavedTree& version = child->second;
            if (is_new) version = describe_lower(folder.lower(), name);
            if (version && version->shows_lower && status && status->is_folder()) {
                version = with_lower_versions(OpenFolder{folder, name}, version);
            } else if (version) {
                version = with_all_of_lower(folder.lower(), name, version);
            }
        }
        return node == *saved ? saved : std::make_shared<SavedNode>(std::move(node));
    }

private:
    SavedTree save(const OpenFolder& folder, const std::string& name, const FileStatus& status) {
        if (status.is_folder()) return save_folder(OpenFolder{folder, name});
        if (S_ISREG(status.metadata.mode)) return save_file(folder.fd(), name, status);
        return shared(name, status, describe(folder.fd(), name, status, -1));
    }

    SavedTree save_file(int folder, const std::string& name, const FileStatus& status) {
        if (auto version = context_.versions.certain_version(status); version && version->content)
            return version;
        const sys::Fd file = open_despite_mode(context_.proc, folder, name, O_RDONLY, S_IRUSR);
        SavedNode node = describe(folder, name, status, file.get());
        const auto* known = context_.versions.find(status);
        const auto old = known != nullptr ? known->version.lock() : nullptr;
        const bool is_stored = old && old->content && old->size == node.size &&
                               have_same_bytes(old->content->region(), {file.get()}, node.size);
        node.content = is_stored ? old->content : context_.store.add(file.get(), node.size);
        return shared(name, FileStatus::of(file.get()).value_or(status), std::move(node));
    }

    /// Returns the last version instead, if that is the same.
    SavedTree shared(const std::string& name, const FileStatus& status, SavedNode node) {
        const auto* known = context_.versions.find(status);
        auto version = known != nullptr ? known->version.lock() : nullptr;
        if (known != nullptr) node.file = known->file;
        if (!version || *version != node) version = std::make_shared<SavedNode>(std::move(node));
        context_.versions.note(context_.place, name, status, version);
        return version;
    }

    /// For what the cell has removed or replaced whole.
    SavedTree with_all_of_lower(int lower, const std::string& name, const SavedTree& version) {
        if (S_ISREG(version->metadata.mode) && !version->content)
            return with_lower_content(lower, name, *version);
        if (!version->shows_lower) return version;
        auto node = std::make_shared<SavedNode>(*version);
        node->shows_lower = false;
        const sys::Fd inner = sys::try_open_beneath(lower, name, O_RDONLY | O_DIRECTORY, false);
        if (!inner) return node;
        for (const auto& each : sys::list_folder(inner.get())) {
            if (!node->children.contains(each)) node->children[each] = describe_lower(inner.get(), each);
        }
        for (auto& [each, child] : node->children) {
            if (child) child = with_all_of_lower(inner.get(), each, child);
        }
        return node;
    }

    /// Each checkpoint asks for the same files, which are stored once.
    SavedTree with_lower_content(int lower, const std::string& name, SavedNode node) {
        SavedTree& stored = from_lower_[node.file];
        if (stored) return stored;
        const sys::Fd file = sys::try_open_beneath(lower, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, false);
        node.content = context_.store.add(sys::check(file.get(), "open"), node.size);
        return stored = std::make_shared<SavedNode>(std::move(node));
    }

    const TreeContext& context_;
    std::map<FileId, SavedTree> from_lower_;
};

}  // namespace

SavedTree save_tree(const TreeContext& context) {
    return TreeSaver{context}.save_folder(OpenFolder{context});
}

void add_lower_versions(const TreeContext& context, const std::vector<SavedTree*>& trees) {
    TreeSaver saver{context};
    const OpenFolder top{context};
    for (SavedTree* tree : trees) *tree = saver.with_lower_versions(top, *tree);
}

}  // namespace agentbox::cell
