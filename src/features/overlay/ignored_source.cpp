#include "features/overlay/ignored_source.hpp"

#include <agentbox/units.hpp>

#include "base/sys/path.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

constexpr const char* info_folder = ".git/info";
constexpr const char* exclude_file = ".git/info/exclude";

}  // namespace

IgnoredSource::IgnoredSource(int top, const protocol::Hiding& hiding, const std::string& pattern) {
    if (pattern.empty() || hiding.covers(exclude_file)) return;
    const char* nearest = HostFile{top, info_folder}.status ? info_folder : ".git";
    if (!HostFile{top, nearest}.is_folder() || !is_writable_in_a_cell(top, nearest)) return;
    const HostFile host{top, exclude_file};
    const auto old = host.status ? host.version(kibibytes(64).bytes) : Change::Version{.data = ""};
    if (!old.data || old.is_link) return;
    line_ = pattern + '\n';
    given_ = {{.mode = static_cast<std::uint16_t>(old.mode)}, line_ + *old.data};
}

std::map<std::string, Tree::Entry> IgnoredSource::files_for_cell() const {
    if (line_.empty()) return {};
    return {{exclude_file, given_}};
}

void IgnoredSource::take_out(Tree& upper) const {
    const auto file = upper.entries.find(exclude_file);
    if (line_.empty() || file == upper.entries.end()) return;
    const auto is_merged = [&](const char* folder) {
        const auto found = upper.entries.find(folder);
        return found != upper.entries.end() && found->second.node.kind == protocol::Node::Kind::folder;
    };
    std::string& bytes = file->second.bytes;
    if (bytes == given_.bytes && is_merged(".git") && is_merged(info_folder)) {
        upper.entries.erase(file);
        const auto next = upper.entries.lower_bound(sys::join(info_folder, ""));
        // It may have been made only for that file.
        if (next == upper.entries.end() || !sys::is_within(next->first, info_folder))
            upper.entries.erase(info_folder);
    } else if (bytes.starts_with(line_)) {
        bytes.erase(0, line_.size());
    }
}

}  // namespace agentbox::overlay
