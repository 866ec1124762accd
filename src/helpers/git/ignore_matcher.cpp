#include "helpers/git/ignore_matcher.hpp"

#include <git2/sys/repository.h>

#include "base/sys/file.hpp"

namespace agentbox::git {
namespace {

/// A repository with no folder and no configuration, so that libgit2 reads nothing for it.
Owned<git_repository> repository_with_rules(const std::string& rules) {
    auto repository = make_owned(::git_repository_free, ::git_repository_new);
    const auto config = make_owned(::git_config_free, ::git_config_new);
    check_git(::git_repository_set_config(repository.get(), config.get()));
    check_git(::git_ignore_add_rule(repository.get(), rules.c_str()));
    return repository;
}

}  // namespace

std::string read_user_excludes(const protocol::MatchIgnores& job) {
    std::vector<std::string> configs{job.repository_config, job.global_config};
    if (job.global_config.empty())
        configs.insert(configs.end(), {job.home + "/.gitconfig", job.config_home + "/git/config"});
    configs.emplace_back("/etc/gitconfig");
    check_git(::git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, GIT_CONFIG_LEVEL_GLOBAL, job.home.c_str()));
    auto path = job.config_home + "/git/ignore";
    for (const auto& file : configs) {
        git_config* opened = nullptr;
        if (!sys::try_status(file) || ::git_config_open_ondisk(&opened, file.c_str()) != 0) continue;
        const Owned<git_config> config{opened, ::git_config_free};
        git_config_entry* found = nullptr;
        if (::git_config_get_entry(&found, opened, "core.excludesfile") != 0) continue;
        const Owned<git_config_entry> entry{found, ::git_config_entry_free};
        path = entry->value != nullptr ? entry->value : "";
        if (path.starts_with("~/")) path.replace(0, 1, job.home);
        break;
    }
    return path.starts_with('/') ? sys::try_read_file(path).value_or("") : "";
}

void IgnoreMatcher::add_file(std::string_view text) {
    if (constexpr std::string_view mark = "\xEF\xBB\xBF"; text.starts_with(mark))
        text.remove_prefix(mark.size());
    // Since a first rule matches everything, libgit2 keeps every negation, and never looks at a parent.
    const auto rules = std::string{text.substr(0, text.find('\0'))} + '\n';
    auto otherwise_kept = repository_with_rules("*\n!*\n" + rules);
    files_.push_back({std::move(otherwise_kept), repository_with_rules("*\n" + rules)});
}

bool IgnoreMatcher::is_ignored(const protocol::IgnoreQuery& query) const {
    int is_ignored = 0;
    for (const auto& [number, skipped] : query.files) {
        const auto& [otherwise_kept, otherwise_ignored] = files_.at(number);
        git_repository* const rules = is_ignored != 0 ? otherwise_ignored.get() : otherwise_kept.get();
        check_git(::git_ignore_path_is_ignored(&is_ignored, rules, query.path.substr(skipped).c_str()));
    }
    return is_ignored != 0;
}

}  // namespace agentbox::git
