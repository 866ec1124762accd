#include "features/overlay/baseline.hpp"

#include <filesystem>
#include <random>

#include "base/sys/file.hpp"
#include "base/sys/file_times.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"

namespace agentbox {
namespace overlay {

Baseline::Baseline(std::string folder, const std::vector<std::string>& hide, std::optional<ByteSize> disk,
                   const std::string& source_pattern, const std::optional<protocol::Account>& owner_in_cell) {
    const auto moment = sys::file_time_barrier();
    const sys::Fd& top = first_top_ = open_folder(folder);
    protocol::HidePatterns hiding{hide};
    OriginalNames names{top.get(), hiding};
    // Git needs as much room again to write an index, and the program needs the rest.
    const auto room = disk ? disk->bytes / 4 : protocol::unlimited;
    auto tracked = hide.empty() ? HiddenTrackedFiles{} : HiddenTrackedFiles{top.get(), names, hiding, room};
    IgnoredSource source{top.get(), hiding, source_pattern};
    GitOrigins repositories;
    for (const auto& work_tree : names.repositories()) {
        if (const auto git_folder = git_folder_of(top.get(), work_tree))
            repositories.emplace(*git_folder, GitState::read(top.get(), *git_folder));
    }
    auto owners =
        owner_in_cell
            ? IndexOwners{top.get(), repositories, hiding, *owner_in_cell, tracked.marked_indexes(), room}
            : IndexOwners{};
    origin_ = std::make_shared<Origin>(Origin{std::move(folder), std::move(hiding), moment, std::move(names),
                                              std::move(tracked), std::move(source), std::move(repositories),
                                              std::move(owners)});
}

std::string Baseline::new_id() {
    std::random_device random;
    return sys::format("{:08x}{:08x}", random(), random());
}

std::shared_ptr<Baseline> Baseline::branch() {
    std::shared_ptr<Baseline> other{new Baseline{origin_}};
    const std::lock_guard lock{mutex_};
    if (first_top_) other->first_top_ = sys::duplicate(first_top_.get());
    other->ancestors_ = ancestors_;
    other->ancestors_.insert(id_);
    other->common_ = common_->copy();
    other->unchanged_ = unchanged_;
    return other;
}

bool Baseline::has_moved() const {
    return first_top_ && !sys::try_status(origin_->folder);
}

sys::Fd Baseline::open_top() const {
    return has_moved() ? sys::duplicate(first_top_.get()) : open_folder(origin_->folder);
}

void Baseline::note_restored_git_values(Tree upper, const Changes& files,
                                        const std::optional<GitValues>& saved, bool is_own_archive) {
    const std::lock_guard lock{mutex_};
    take_out_first_files(upper);
    const sys::Fd top = open_top();
    overlay::note_restored_git_values(CellView{top.get(), upper}, origin_->repositories, *common_, files,
                                      saved, is_own_archive);
}

bool Baseline::can_compare() {
    const std::lock_guard lock{mutex_};
    std::error_code gone;
    return has_moved() || std::filesystem::is_directory(origin_->folder, gone);
}

void Baseline::close_folder() {
    const std::lock_guard lock{mutex_};
    first_top_.close();
}

std::map<std::string, Tree::Entry> Baseline::first_files(const std::string& workspace) const {
    auto given = origin_->owners.files_for_cell();
    given.merge(origin_->tracked.marked_indexes());
    given.merge(origin_->source.files_for_cell());
    std::map<std::string, Tree::Entry> files;
    for (auto& [path, entry] : given) files.emplace(sys::join(workspace, path), std::move(entry));
    return files;
}

void Baseline::take_out_first_files(Tree& upper) const {
    origin_->source.take_out(upper);
    origin_->owners.take_out(upper);
    origin_->tracked.unmark(upper);
}

NameKind Baseline::shared_kind(const std::string& path) const {
    const auto common = common_->find(path);
    return common ? common->kind : origin_->names.kind_of(path);
}

}  // namespace overlay

std::string_view to_string(Change::Kind kind) {
    if (kind == Change::Kind::added) return "added";
    return kind == Change::Kind::modified ? "modified" : "deleted";
}

}  // namespace agentbox
