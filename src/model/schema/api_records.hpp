#pragma once

#include <agentbox/sandbox.hpp>

#include "model/schema/records.hpp"

// The fields of the other structs that cross the C API: options on their way in, and changes and listings on
// their way out. The Node package's types come from these rows, so run scripts/generate after changing one.
namespace agentbox::schema {

/// A job's names, which the options of a session and of a grading have too.
template <class Record>
constexpr auto name_fields() {
    const auto& names = detail::job_names;
    const std::array members{&Record::agent, &Record::tenant, &Record::task, &Record::agent_version,
                             &Record::tool};
    static_assert(members.size() == detail::job_names.size(), "add the new name here, in the same place");
    return [&]<std::size_t... index>(std::index_sequence<index...> /*all*/) {
        return std::tuple{field(names[index].key, members[index], names[index].help)...};
    }(std::make_index_sequence<members.size()>{});
}

template <>
inline constexpr std::array enum_names<AuditLog::Content>{"full", "hashes"};
template <>
inline constexpr std::array enum_names<FileInfo::Type>{"file", "folder", "link", "other"};
template <>
inline constexpr std::array enum_names<Change::Kind>{"added", "modified", "deleted"};

// clang-format off

template <> inline constexpr std::tuple fields<Terminal>{
    field("rows", &Terminal::rows),
    field("columns", &Terminal::columns),
};

template <> inline constexpr std::tuple fields<AuditLog>{
    field("path", &AuditLog::path),
    field("key", &AuditLog::key, "An Ed25519 private key in PEM, to sign each record."),
    field("content", &AuditLog::content, "How code, input, output, files and variables are recorded."),
    field("rotate_at", &AuditLog::rotate_at),
};

template <> inline constexpr std::tuple fields<Webhook>{
    field("url", &Webhook::url),
    field("secret", &Webhook::secret, "Signs each request."),
    field("ca", &Webhook::ca, "Certificates in PEM, trusted in place of the system's."),
};

template <> inline constexpr std::tuple fields<Options>{
    field("preload", &Options::preload, "Modules that the warm interpreter imports before any call."),
    field("python", &Options::python, "The cells' interpreter. By default, the python3 on PATH."),
    field("spare_cells", &Options::spare_cells, "Cells of each kind kept ready."),
    field("max_cells", &Options::max_cells, "The most calls and sessions that run at once. Others queue."),
    field("on_warning", &Options::on_warning, "Gets each part of the policy that this host cannot fully enforce."),
    field("on_violation", &Options::on_violation, "Gets the violations of every call."),
    field("audit_log", &Options::audit_log, "A call that cannot be recorded is refused."),
    field("webhook", &Options::webhook, "Where incidents go."),
    field("syslog", &Options::syslog, "A socket for incidents, such as /dev/log."),
    field("single_call", &Options::single_call, "Only one call will be made, so nothing is built ahead."),
    field("secrets", &Options::secrets, "A function for each of the policy's secrets that has no other source."),
    field("review", &Options::review, "Says whether code that the scan has flagged may run."),
    field("internal", &Options::internal).skipped_in(Place::c_api),
};

template <> inline constexpr std::tuple fields<SecretRequest>{
    field("name", &SecretRequest::name),
    field("ttl", &SecretRequest::ttl, "How many seconds the value must last."),
    field("agent", &SecretRequest::agent),
    field("tenant", &SecretRequest::tenant),
    field("task", &SecretRequest::task),
};

template <> inline constexpr auto fields<SessionOptions> = std::tuple_cat(std::tuple{
    field("read", &SessionOptions::read, "Host paths to show read-only, each as PATH or PATH:AT."),
    field("write", &SessionOptions::write, "Host folders that get what is written in them, each as PATH or PATH:AT."),
    field("overlay", &SessionOptions::overlay, "A folder of the host that is never changed, as PATH:AT or at /workspace."),
    field("env", &SessionOptions::env).holding(Content::text),
    field("user", &SessionOptions::user, "Who to run as, where the policy's user is root."),
    field("tools", &SessionOptions::tools, "Functions of the host that the session's Python can call."),
    field("on_violation", &SessionOptions::on_violation, "Gets the violations of every step and background process."),
}, name_fields<SessionOptions>());

template <> inline constexpr auto fields<GradeOptions> = std::tuple_cat(std::tuple{
    field("language", &GradeOptions::language),
    field("is_reply", &GradeOptions::is_reply, "The answer is a model's reply, in which the code is to be found."),
    field("stop_at_failure", &GradeOptions::stop_at_failure),
    field("allow_shared_process", &GradeOptions::allow_shared_process,
          "Python tests that need the answer's own process run in it. Otherwise they are refused."),
    field("timeout", &GradeOptions::timeout, "For each case."),
    field("memory", &GradeOptions::memory, "For each case."),
    field("compare", &GradeOptions::compare),
    field("tolerance", &GradeOptions::tolerance),
    field("compile_timeout", &GradeOptions::compile_timeout),
    field("files", &GradeOptions::files, "For the answer, and for tests that are source.").holding(Content::bytes),
    field("env", &GradeOptions::env).holding(Content::text),
}, name_fields<GradeOptions>());

template <> inline constexpr std::tuple fields<DiffOptions>{
    field("binary", &DiffOptions::binary, "Include the contents of binary files, which `git apply` needs. By default true."),
};

template <> inline constexpr std::tuple fields<ApplyOptions>{
    field("git_settings", &ApplyOptions::git_settings, "Also write hooks and settings, which git would run on the host."),
    field("leave", &ApplyOptions::leave, "Changes to skip, as patterns like those of filesystem.hide."),
    field("ignored", &ApplyOptions::ignored, "Also apply the changes to files that git ignores."),
};

template <> inline constexpr std::tuple fields<FileInfo>{
    field("name", &FileInfo::name),
    field("type", &FileInfo::type),
    field("mode", &FileInfo::mode),
    field("size", &FileInfo::size),
    field("modified", &FileInfo::modified),
};

template <> inline constexpr std::tuple fields<Change::Version>{
    field("data", &Change::Version::data, "The content, or a link's target. Null for a large file of the host.")
        .holding(Content::bytes),
    field("mode", &Change::Version::mode),
    field("is_link", &Change::Version::is_link),
};

template <> inline constexpr std::tuple fields<Change>{
    field("path", &Change::path, "The code chose it."),
    field("before", &Change::before),
    field("after", &Change::after),
    field("conflict", &Change::conflict, "The host has changed, moved or deleted the file since the cell was made."),
    field("stamp", &Change::stamp).skipped_in(Place::c_api),
};

template <> inline constexpr std::tuple fields<GitCommit>{
    field("repository", &GitCommit::repository),
    field("id", &GitCommit::id),
    field("author", &GitCommit::author),
    field("subject", &GitCommit::subject),
};

template <> inline constexpr std::tuple fields<GitRef>{
    field("repository", &GitRef::repository),
    field("name", &GitRef::name),
    field("before", &GitRef::before, "Empty if there was no such ref."),
    field("after", &GitRef::after, "Empty if the cell has deleted it."),
    field("conflict", &GitRef::conflict),
};

template <> inline constexpr std::tuple fields<Changes>{
    field("folder", &Changes::folder),
    field("files", &Changes::files, "The work: nothing from .git, and nothing that git ignores."),
    field("folders_added", &Changes::folders_added),
    field("folders_deleted", &Changes::folders_deleted),
    field("omitted", &Changes::omitted, "Changes that could not be returned: each name with the reason."),
    field("ignored", &Changes::ignored, "The changed files that git ignores. They are applied only on request."),
    field("commits", &Changes::commits),
    field("refs", &Changes::refs),
    field("git_settings", &Changes::git_settings, "Changes to git's hooks and settings. They are applied only on request."),
    field("staged", &Changes::staged),
    field("not_in_diff", &Changes::not_in_diff,
          "Paths for which a new commit or the index has a version that is neither the host's nor the diff's."),
    field("folder_modes", &Changes::folder_modes).skipped_in(Place::c_api),
    field("file_times", &Changes::file_times).skipped_in(Place::c_api),
    field("common_versions", &Changes::common_versions).skipped_in(Place::c_api),
    field("outside_diff", &Changes::outside_diff).skipped_in(Place::c_api),
};

// clang-format on

template <class... Records>
inline constexpr bool all_have_their_rows = (has_a_row_for_each_member<Records> && ...);

static_assert(all_have_their_rows<Terminal, AuditLog, Webhook, Options, SecretRequest, SessionOptions,
                                  GradeOptions, DiffOptions, ApplyOptions, FileInfo, Change::Version, Change,
                                  GitCommit, GitRef, Changes>,
              "give the new member a row in this file");

}  // namespace agentbox::schema
