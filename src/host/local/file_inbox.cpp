#include "host/local/file_inbox.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/outside_diff.hpp"
#include "model/job/checks.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::host {
namespace {

constexpr const char* not_held_in_memory = "too large a total for the result's files";
constexpr auto most_overlay_bytes_in_memory = mebibytes(32);

}  // namespace

// The returned files differ from the changes: an overlay's upper layer also has files that were only opened
// for writing, and has one entry for a whole deleted folder.
void set_changes(Result& result, Changes changes) {
    Files files;
    std::set<std::string> folders{changes.folders_added.begin(), changes.folders_added.end()};
    const auto keep = [&](const std::string& path, std::string bytes) {
        files.emplace(path, std::move(bytes));
        for (auto folder = sys::parent_of(path); folder != "." && folders.insert(folder).second;)
            folder = sys::parent_of(folder);
    };
    const auto was_spilled = [](const auto& omitted) { return omitted.second == not_held_in_memory; };
    result.files_deleted.clear();
    for (const auto& change : changes.files) {
        if (!change.after) result.files_deleted.push_back(change.path);
        const auto omitted = result.files_omitted.find(change.path);
        const bool is_spilled = omitted != result.files_omitted.end() && was_spilled(*omitted);
        if (!change.after || (result.files.erase(change.path) == 0 && !is_spilled)) continue;
        keep(change.path, change.after->data.value_or(""));
        result.file_modes[change.path] = change.after->mode;
    }
    if (changes.outside_diff) {
        const auto& omitted = changes.outside_diff->ignored.omitted;
        result.files_omitted.insert(omitted.begin(), omitted.end());
    }
    for (const auto& path : changes.ignored) {
        auto file = result.files.extract(path);
        if (file && !result.files_omitted.contains(path)) keep(path, std::move(file.mapped()));
    }
    std::erase_if(result.files_omitted, [&](const auto& omitted) {
        return was_spilled(omitted) && !std::ranges::binary_search(changes.ignored, omitted.first);
    });
    result.files = std::move(files);
    std::erase_if(result.file_modes, [&](const auto& file) { return !result.files.contains(file.first); });
    std::erase_if(result.folders, [&](const auto& folder) { return !folders.contains(folder.first); });
    result.files_masked.clear();  // The changes leave masked files out.
    result.files_omitted.insert(changes.omitted.begin(), changes.omitted.end());
    result.changes = std::move(changes);
}

namespace {

using protocol::ProtocolError;
using Kind = protocol::Node::Kind;

constexpr const char* everything_else = ".";

}  // namespace

std::string omission_reason(protocol::Omitted::Reason reason) {
    constexpr std::array texts{"a link",         not_a_regular_file,      "too large", "too deep",
                               "too many files", "its name is not UTF-8", "unreadable"};
    const auto index = static_cast<std::size_t>(reason);
    if (index >= texts.size()) throw ProtocolError{"an unknown reason"};
    return texts.at(index);
}

bool is_normal_name(const std::string& name) {
    try {
        return policy::check_file_name(name) == name;
    } catch (const PolicyError&) {
        return false;
    }
}

FileInbox::FileInbox(std::uint64_t most_bytes, protocol::CollectMode mode)
    : bytes_left_{most_bytes},
      memory_left_{mode == protocol::CollectMode::everything ? most_overlay_bytes_in_memory.bytes
                                                             : most_bytes},
      bounds_{protocol::listing_bounds(mode)} {}

/// With no room on disk, the file is held in memory after all.
bool FileInbox::try_spill(const protocol::GotFile& file) {
    if (file.size <= memory_left_) {
        memory_left_ -= file.size;
        return false;
    }
    if (!spill_) spill_ = std::make_shared<overlay::SpillFile>();
    const auto offset = file.node.kind == Kind::file ? spill_->try_reserve(file.size) : std::nullopt;
    if (offset) spilled_[file.name] = {*offset, file.size};
    return offset.has_value();
}

overlay::Contents FileInbox::contents_of(const std::string& name) const {
    const auto file = files_.find(name);
    if (file == files_.end()) return {};
    const auto place = spilled_.find(name);
    if (place == spilled_.end()) return file->second;
    return {spill_, place->second.first, place->second.second};
}

void FileInbox::count_entry(std::string_view name) {
    name_bytes_ += name.size();
    // An honest init sends one more entry, to say that there were too many.
    if (++entries_ > bounds_.files + 1 || name_bytes_ > bounds_.name_bytes + 1)
        throw ProtocolError{"too many files"};
    accept(protocol::Done{});
}

void FileInbox::accept(const protocol::GotFile& file) {
    count_entry(file.name);
    const bool has_content = file.node.kind == Kind::file || file.node.kind == Kind::link;
    if (!is_normal_name(file.name) || !nodes_.emplace(file.name, file.node).second ||
        (has_content && jobs::collides(files_, file.name)))
        throw ProtocolError{"a bad file name"};
    if (file.node.kind > Kind::gone || (!has_content && file.size > 0))
        throw ProtocolError{"a file of no known kind"};
    if (!has_content) return;
    if (file.size > bytes_left_) throw ProtocolError{"more bytes of files than the limit"};
    bytes_left_ -= file.size;
    awaited_ = file.size;
    current_ = files_.emplace(file.name, "").first;
    is_spilling_ = try_spill(file);
    if (!is_spilling_) current_->second.reserve(file.size);
}

void FileInbox::accept(const protocol::FileData& data) {
    if (data.bytes.empty() || data.bytes.size() > awaited_) throw ProtocolError{"a file of the wrong size"};
    awaited_ -= data.bytes.size();
    if (is_spilling_) return spill_->append(data.bytes);
    current_->second += data.bytes;
}

void FileInbox::accept(const protocol::Omitted& omitted) {
    count_entry(omitted.name);
    files_.erase(omitted.name);
    nodes_.erase(omitted.name);
    spilled_.erase(omitted.name);
    omitted_[sys::to_valid_utf8(omitted.name)] = omission_reason(omitted.reason);
}

void FileInbox::accept(const protocol::Done& /*done*/) const {
    if (awaited_ > 0) throw ProtocolError{"a file of the wrong size"};
}

void FileInbox::cut_short() {
    if (std::exchange(awaited_, 0) > 0) nodes_.erase(files_.extract(current_).key());
    omitted_[everything_else] = "the cell was killed before all its files were collected";
}

overlay::Tree FileInbox::tree() const {
    overlay::Tree tree{.omitted = omitted_};
    for (const auto& [name, node] : nodes_) tree.entries[name] = {node, contents_of(name)};
    return tree;
}

/// The folders of the job's own files are not new, so keep only those that hold a returned file.
void FileInbox::drop_given_folders(const Files& given, Result& result) const {
    const auto holds_one = [](const Files& files, const std::string& folder) {
        const auto next = files.lower_bound(folder + '/');
        return next != files.end() && sys::is_within(next->first, folder);
    };
    std::erase_if(result.folders, [&](const auto& folder) {
        return holds_one(given, folder.first) && !holds_one(files_, folder.first);
    });
}

void FileInbox::report(const Files& given, Result& result) {
    for (const auto& [name, node] : nodes_) {
        if (node.kind == Kind::link)
            omitted_[files_.extract(name).key()] = omission_reason(protocol::Omitted::Reason::link);
        if ((node.kind == Kind::gone || node.kind == Kind::fresh_folder) && !given.contains(name))
            result.files_deleted.push_back(name);
        if (node.kind == Kind::folder || node.kind == Kind::fresh_folder)
            result.folders[name] = node.mode & 0777U;
    }
    const auto is_omitted = [&](std::string name) {
        for (; name != everything_else; name = sys::parent_of(name)) {
            if (omitted_.contains(name)) return true;
        }
        return omitted_.contains(everything_else);
    };
    for (const auto& [name, bytes] : given) {
        const auto returned = files_.find(name);
        if (returned == files_.end()) {
            if (!is_omitted(name)) result.files_deleted.push_back(name);
        } else if (contents_of(name).view() == bytes) {  // Not by time: the program can set file times.
            files_.erase(returned);
        }
    }
    drop_given_folders(given, result);
    for (const auto& [name, place] : spilled_) {
        if (files_.erase(name) > 0) omitted_[name] = not_held_in_memory;
    }
    for (const auto& [name, bytes] : files_) result.file_modes[name] = nodes_.at(name).mode & 0777U;
    result.files = std::move(files_);
    result.files_omitted = std::move(omitted_);
}

}  // namespace agentbox::host
