#include "features/overlay/git_objects.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "base/sys/tree.hpp"
#include "features/overlay/git_helper.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/git_state.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

void spend_bytes(ObjectAllowance& allowance, std::uint64_t bytes) {
    if (bytes > allowance.bytes) throw GitDataError{"its objects unpack to too much"};
    allowance.bytes -= bytes;
}

class ScratchFolder {
public:
    ScratchFolder() {
        if (::mkdtemp(path_.data()) == nullptr) sys::throw_failure(errno, "make a temporary folder");
    }
    ~ScratchFolder() { sys::try_remove_tree(path_); }
    AGENTBOX_IMMOVABLE(ScratchFolder);

    [[nodiscard]] const std::string& path() const { return path_; }

private:
    std::string path_ = folder_for_large_files() + "/agentbox-git-XXXXXX";
};

/// Writes only objects, so that the helper finds no list of other places to read.
void write_cell_objects(const CellView& cell, const std::string& objects, protocol::CheckObjects& job) {
    const auto folder = sys::join(job.scratch, protocol::cell_objects);
    sys::make_folders(folder);
    for (const auto& [path, entry] : inside(cell.upper().entries, objects)) {
        const auto name = path.substr(objects.size() + 1);
        if (entry.node.kind != protocol::Node::Kind::file || !is_object_file(name, job.id_size)) continue;
        // Git touches the file that holds an object which it has again, and that copies the file up.
        if (HostFile{cell.top(), path}.status) continue;
        sys::make_folders(sys::join(folder, sys::parent_of(name)));
        sys::create_file(sys::join(folder, name), entry.bytes);
        job.input_bytes += entry.bytes.size();
    }
}

std::vector<GitFile> read_checked_objects(int top, std::size_t id_size, ObjectAllowance& allowance) {
    std::vector<GitFile> files;
    for (const auto& folder : sys::list_folder(top)) {
        const sys::Fd opened = sys::try_open_beneath(top, folder, O_RDONLY | O_DIRECTORY);
        if (!opened) continue;
        for (const auto& name : sys::list_folder(opened.get())) {
            const HostFile file{opened.get(), name};
            const std::uint64_t size = file.status ? file.status->st_size : 0;
            spend_bytes(allowance, size);
            auto version = file.version(size);
            if (!is_object_file(sys::join(folder, name), id_size) || !version.data || version.is_link)
                throw GitDataError{"agentbox-git left a file that is no object"};
            files.push_back({sys::format("objects/{}/{}", folder, name), std::move(*version.data)});
        }
    }
    std::ranges::stable_partition(files, [](const GitFile& file) { return !file.path.ends_with(".idx"); });
    return files;
}

}  // namespace

ObjectAllowance allowance_for_objects(const CellView& cell) {
    std::uint64_t input = 0;
    for (const auto& [path, entry] : cell.upper().entries) input += is_in_git(path) ? entry.bytes.size() : 0;
    return {sys::Clock::now() + std::chrono::minutes{2} + std::chrono::seconds{input / kibibytes(256).bytes},
            mebibytes(64).bytes + (8 * input)};
}

CheckedObjects check_objects(const CellView& cell, const std::string& git_folder, protocol::CheckObjects job,
                             ObjectAllowance& allowance) {
    CheckedObjects checked;
    if (job.roots.empty() && job.staged.empty()) return checked;
    const ScratchFolder scratch;
    job.scratch = scratch.path();
    const auto objects = sys::join(git_folder, "objects");
    if (const sys::Fd hosts = sys::try_open_beneath(cell.top(), git_folder, O_PATH | O_DIRECTORY);
        hosts && sys::try_status("objects", hosts.get()))
        job.host_objects = path_of_folder(hosts.get()) + "/objects";
    write_cell_objects(cell, objects, job);
    const auto output = sys::join(job.scratch, protocol::checked_objects);
    sys::make_folders(sys::join(output, "pack"));
    const sys::Fd opened = sys::open_path(output, O_RDONLY | O_DIRECTORY);
    {
        GitHelper helper{allowance.deadline};
        helper.post(job);
        for (auto message = helper.receive(); !std::holds_alternative<protocol::ObjectsChecked>(message);
             message = helper.receive()) {
            const auto* commit = std::get_if<protocol::NewCommit>(&message);
            if (const auto* unusable = std::get_if<protocol::UnusableObject>(&message);
                unusable != nullptr && checked.unusable.size() < job.roots.size()) {
                checked.unusable.insert(unusable->id);
            } else if (commit != nullptr && protocol::is_git_id(commit->id, job.id_size)) {
                spend_bytes(allowance, sizeof(GitCommit) + commit->author.size() + commit->subject.size());
                checked.commits.push_back({git_folder, commit->id, sys::to_valid_utf8(commit->author),
                                           sys::to_valid_utf8(commit->subject)});
            } else if (auto* file = std::get_if<protocol::RecordedFile>(&message);
                       file != nullptr && is_work_tree_path(file->path)) {
                spend_bytes(allowance, sizeof(*file) + file->path.size() + file->id.size());
                checked.recorded.push_back(std::move(*file));
            } else {
                throw GitDataError{"a message out of turn"};
            }
        }
    }
    checked.files = read_checked_objects(opened.get(), job.id_size, allowance);
    return checked;
}

}  // namespace agentbox::overlay
