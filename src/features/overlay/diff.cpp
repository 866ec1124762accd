#include <algorithm>
#include <functional>
#include <set>

#include <boost/range/iterator_range_core.hpp>
#include <dtl/dtl.hpp>

#include <agentbox/changes.hpp>
#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/replacement_file.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/binary_patch.hpp"
#include "features/overlay/host_file.hpp"
#include "features/overlay/outside_diff.hpp"
#include "features/overlay/renames.hpp"

namespace agentbox {
namespace {

using Lines = std::vector<std::string_view>;
using Version = std::optional<Change::Version>;

constexpr std::size_t context = 3;

struct Edit {
    char sign;
    std::string_view line;
};

Lines lines_of(const Version& version) {
    Lines lines;
    for (std::string_view rest = version && version->data ? std::string_view{*version->data} : "";
         !rest.empty();) {
        lines.push_back(rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1));
        rest.remove_prefix(lines.back().size());
    }
    return lines;
}

using LineRange = boost::iterator_range<Lines::const_iterator>;

/// The lines that both versions share, in order.
Lines common_lines(LineRange before, LineRange after) {
    if (before.empty() || after.empty()) return {};
    dtl::Diff<std::string_view, LineRange> diff{before, after};
    // Untrusted code wrote the file, and the search is quadratic. This stops it after about 3,000 edits.
    diff.onUnserious();
    diff.compose();
    return diff.getLcsVec();
}

std::vector<Edit> edits_between(const Lines& before, const Lines& after) {
    // The equal start and end are not searched, so they stay unchanged even if the search stops early.
    auto [old_at, new_at] = std::ranges::mismatch(before, after);
    const auto [old_last, new_last] = std::mismatch(before.rbegin(), std::reverse_iterator{old_at},
                                                    after.rbegin(), std::reverse_iterator{new_at});
    const Lines common = common_lines({old_at, old_last.base()}, {new_at, new_last.base()});
    std::vector<Edit> edits;
    const auto append = [&](char sign, auto first, auto last) {
        for (; first != last; ++first) edits.push_back({sign, *first});
        return last;
    };
    append(' ', before.begin(), old_at);
    for (const auto line : common) {
        old_at = append('-', old_at, std::find(old_at, before.end(), line)) + 1;
        new_at = append('+', new_at, std::find(new_at, after.end(), line)) + 1;
        edits.push_back({' ', line});
    }
    append('-', old_at, old_last.base());
    append('+', new_at, new_last.base());
    append(' ', old_last.base(), before.end());
    return edits;
}

/// The host's version of a file in conflict is not the one that the cell began with, so each hunk may undo
/// the host's work. It is made to remove a line that no file has, and git and patch then refuse it.
constexpr std::string_view conflict_line =
    "-<<<<<<< agentbox: conflict; this may undo a change on the host\n";

std::string hunks(const std::vector<Edit>& edits, bool is_conflict) {
    std::vector<bool> is_shown(edits.size());
    for (std::size_t at = 0; at < edits.size(); ++at) {
        if (edits[at].sign == ' ') continue;
        for (auto near = at - std::min(at, context); near < std::min(edits.size(), at + context + 1); ++near)
            is_shown[near] = true;
    }
    std::string text;
    std::size_t old_lines = 0;
    std::size_t new_lines = 0;
    for (std::size_t at = 0; at < edits.size();) {
        const auto [old_start, new_start] = std::pair{old_lines, new_lines};
        const bool shows = is_shown[at];
        std::string body{is_conflict ? conflict_line : ""};
        for (; at < edits.size() && is_shown[at] == shows; ++at) {
            const auto [sign, line] = edits[at];
            old_lines += sign == '+' ? 0 : 1;
            new_lines += sign == '-' ? 0 : 1;
            if (shows)
                body += sys::format("{}{}{}", sign, line,
                                    line.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
        }
        const auto range = [](std::size_t start, std::size_t end) {
            return sys::format("{},{}", start + (end > start ? 1 : 0), end - start);
        };
        if (shows)
            text += sys::format("@@ -{} +{} @@\n{}", range(old_start, old_lines + (is_conflict ? 1 : 0)),
                                range(new_start, new_lines), body);
    }
    return text;
}

/// Quotes a name as git does, so that none can be mistaken for a line of the diff.
std::string git_quoted(const char* side, const std::string& path) {
    if (sys::escape_controls(path) == path && path.find_first_of("\"\\ ") == std::string::npos)
        return side + path;
    std::string text;
    for (const unsigned char byte : path)
        text += byte < ' ' || byte > '~' || byte == '"' || byte == '\\'
                    ? sys::format("\\{:03o}", byte)
                    : std::string(1, static_cast<char>(byte));
    return sys::format("\"{}{}\"", side, text);
}

const char* mode_of(const Change::Version& version) {
    if (version.is_link) return "120000";
    return overlay::is_executable(version) ? "100755" : "100644";
}

bool is_text(const Version& version) {
    constexpr std::ptrdiff_t most_lines = 1'000'000;  // Each takes about 150 bytes to compare.
    return !version || (version->data && version->data->find('\0') == std::string::npos &&
                        std::ranges::count(*version->data, '\n') <= most_lines);
}

enum class BinaryPatches : std::uint8_t { never, for_binary_files, also_for_bad_utf8 };

/// One file's part of a diff.
struct FileDiff {
    const std::string& old_path;
    const std::string& new_path;
    const Version& before;
    const Version& after;
    bool is_conflict = false;
    unsigned similarity = 0;  ///< For a rename.
};

class DiffWriter {
public:
    DiffWriter(const Changes& changes, BinaryPatches patches) : changes_{changes}, patches_{patches} {}

    void write(const std::function<void(const std::string&)>& add) const {
        const auto renames = overlay::find_renames(changes_);
        std::set<const Change*> renamed;
        for (const auto& [to, rename] : renames) renamed.insert(rename.from);
        for (const auto& change : changes_.files) {
            if (const auto found = renames.find(&change); found != renames.end()) {
                const auto [from, similarity] = found->second;
                add(text_of({from->path, change.path, from->before, change.after, false, similarity}));
            } else if (!renamed.contains(&change)) {
                add(text_of(change.path, change.before, change.after, change.conflict));
            }
        }
    }

private:
    [[nodiscard]] std::string text_of(const std::string& path, const Version& before, const Version& after,
                                      bool is_conflict) const {
        if (is_conflict && !before && after)  // As a new file, it would bring back what the host has deleted.
            return text_of(path, Change::Version{"", after->mode, after->is_link}, after, true);
        if (is_conflict && !after && before &&
            before->data == "")  // patch would delete it, whatever the hunk.
            return text_of(path, before, before, true);
        if (before && after && before->is_link != after->is_link)
            return text_of(path, before, std::nullopt, is_conflict) +
                   text_of(path, std::nullopt, after, false);
        return text_of({path, path, before, after, is_conflict});
    }

    static std::string header_of(const FileDiff& file) {
        const auto& [old_path, new_path, before, after, is_conflict, similarity] = file;
        std::string text =
            sys::format("diff --git {} {}\n", git_quoted("a/", old_path), git_quoted("b/", new_path));
        if (before && !after) text += sys::format("deleted file mode {}\n", mode_of(*before));
        if (after && !before) text += sys::format("new file mode {}\n", mode_of(*after));
        if (before && after && overlay::is_executable(*before) != overlay::is_executable(*after))
            text += sys::format("old mode {}\nnew mode {}\n", mode_of(*before), mode_of(*after));
        if (similarity > 0)
            text += sys::format("similarity index {}%\nrename from {}\nrename to {}\n", similarity,
                                git_quoted("", old_path), git_quoted("", new_path));
        return text;
    }

    [[nodiscard]] std::string text_of(const FileDiff& file) const {
        const auto& [old_path, new_path, before, after, is_conflict, similarity] = file;
        const bool has_same_bytes = similarity == 100 || (before && after && before->data == after->data);
        const bool has_same_mode =
            before && after && overlay::is_executable(*before) == overlay::is_executable(*after);
        // Git has no way to show a change of any other permission.
        if (has_same_bytes && !is_conflict) return has_same_mode && similarity == 0 ? "" : header_of(file);
        std::string text = header_of(file);

        const auto old_name = before ? git_quoted("a/", old_path) : "/dev/null";
        const auto new_name = after ? git_quoted("b/", new_path) : "/dev/null";
        if (!is_text(before) || !is_text(after)) {  // With no index line, git misreads the next file's entry.
            return text + try_binary_patch(file).value_or(sys::format(
                              "index 0000000..0000000\nBinary files {} and {} differ\n", old_name, new_name));
        }
        // Without a mode, git takes a folder in the file's place for a submodule, and ignores the hunks.
        // The hashes are not zeros, which patch takes to mean no file.
        if (is_conflict && after && has_same_mode)
            text += sys::format("index 1111111..2222222 {}\n", mode_of(*after));
        auto body =
            has_same_bytes ? "" : hunks(edits_between(lines_of(before), lines_of(after)), is_conflict);
        if (body.empty() && is_conflict) body = sys::format("@@ -1,1 +1,1 @@\n{}+\n", conflict_line);
        if (patches_ == BinaryPatches::also_for_bad_utf8 && !sys::is_utf8(body)) {
            if (const auto patch = try_binary_patch(file)) return text + *patch;
        }
        return body.empty() ? text : sys::format("{}--- {}\n+++ {}\n{}", text, old_name, new_name, body);
    }

    /// A file in conflict is only named, which git refuses to apply.
    [[nodiscard]] std::optional<std::string> try_binary_patch(const FileDiff& file) const {
        if (patches_ == BinaryPatches::never || file.is_conflict) return std::nullopt;
        std::string_view bytes;
        if (const Version& after = file.after) {
            if (!after->data) return std::nullopt;
            bytes = *after->data;
        }
        const auto* const outside = changes_.outside_diff.get();
        const std::size_t id_size = outside != nullptr ? outside->id_size : protocol::sha1_size;
        const auto id_of = [&](const Version& version) -> std::optional<std::string> {
            if (!version) return std::string(2 * id_size, '0');
            if (version->data) return overlay::try_blob_id(*version->data, id_size);
            if (outside == nullptr || !outside->large_file_ids.contains(file.old_path)) return std::nullopt;
            return outside->large_file_ids.at(file.old_path);
        };
        const auto old_id = id_of(file.before);
        const auto new_id = id_of(file.after);
        const auto hunk = overlay::try_binary_hunk(bytes);
        if (!old_id || !new_id || !hunk) return std::nullopt;
        return sys::format("index {}..{}\n{}", *old_id, *new_id, *hunk);
    }

    const Changes& changes_;
    BinaryPatches patches_;
};

}  // namespace

bool Change::is_binary() const {
    return !(before && after && before->data == after->data) && !(is_text(before) && is_text(after));
}

std::string Changes::diff(const DiffOptions& options) const {
    std::string text;
    DiffWriter{*this, options.binary ? BinaryPatches::also_for_bad_utf8 : BinaryPatches::never}.write(
        [&](const std::string& part) { text += part; });
    return text;
}

void Changes::save_diff(const std::filesystem::path& file) const try {
    sys::ReplacementFile replacement{file, 0666};
    DiffWriter{*this, BinaryPatches::for_binary_files}.write(
        [&](const std::string& part) { sys::write_all(replacement.fd(), part); });
    replacement.commit();
} catch (const std::system_error& error) {
    throw HostError{
        sys::format("cannot save the diff as {}: {}", sys::quoted(file.native()), error.code().message())};
}

}  // namespace agentbox
