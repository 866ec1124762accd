#include "host/planning/record_files.hpp"

namespace agentbox::host {
namespace {

/// Also true for the same file reached through a bind mount or a hard link.
bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
    std::error_code missing;
    return one == other || std::filesystem::equivalent(one, other, missing);
}

std::filesystem::path real_path_of(const std::filesystem::path& path) {
    std::error_code unreadable;
    const auto whole = std::filesystem::absolute(path, unreadable);
    const auto real = std::filesystem::weakly_canonical(whole, unreadable);
    return unreadable ? whole : real;
}

bool is_part_of_record(std::string_view name, std::string_view record) {
    if (!name.starts_with(record)) return false;
    const auto rest = name.substr(record.size());
    const bool is_rotated = rest.size() > 1 && rest[0] == '.' &&
                            rest.find_first_not_of("0123456789", 1) == std::string_view::npos;
    return rest.empty() || is_rotated || rest == "-wal" || rest == "-shm" || rest == "-journal";
}

}  // namespace

RecordFiles::RecordFiles(const Policy& policy, const Options& options) {
    if (!options.audit_log.path.empty())
        records_.push_back({"the audit log", real_path_of(options.audit_log.path)});
    if (const auto& store = policy.provisional.store)
        records_.push_back({"the store of agents", real_path_of(*store)});
}

std::optional<std::string> RecordFiles::shown_by(const std::filesystem::path& source,
                                                 const protocol::HidePatterns& hiding) const {
    for (const auto& [what, path] : records_) {
        for (auto folder = path; folder.has_relative_path();) {
            folder = folder.parent_path();
            if (!is_same_file(folder, source)) continue;
            if (folder == path.parent_path() || !hiding.covers(path.parent_path().lexically_relative(folder)))
                return what;
        }
    }
    return named_by(source);
}

std::optional<std::string> RecordFiles::named_by(const std::filesystem::path& path) const {
    if (records_.empty()) return std::nullopt;
    const auto real = real_path_of(path);
    for (const auto& record : records_) {
        if (is_same_file(real, record.path) ||
            (is_part_of_record(real.filename().native(), record.path.filename().native()) &&
             is_same_file(real.parent_path(), record.path.parent_path())))
            return record.what;
    }
    return std::nullopt;
}

}  // namespace agentbox::host
