#include "host/session/unreported_changes.hpp"

#include <algorithm>
#include <set>

namespace agentbox::host {

void UnreportedChanges::expect(std::shared_ptr<CallChannel> step) {
    const std::lock_guard lock{mutex_};
    copy_from_ended_steps(nullptr);
    steps_.push_back(std::move(step));
}

void UnreportedChanges::copy_from_ended_steps(const CallChannel* except) {
    steps_.remove_if([&](const auto& step) {
        if (step.get() == except) return true;
        if (!step->has_ended()) return false;
        step->peek_result([&](const Result& result) { copy_from(result, step->ended_at()); });
        return true;
    });
}

void UnreportedChanges::copy_from(const Result& result, sys::Clock::time_point time) {
    Entry outdated;
    const auto entry_for = [&](const std::string& name) -> Entry& {
        Entry& entry = entries_.try_emplace(name, Entry{time}).first->second;
        if (entry.time < time) entry = {time};
        return entry.time == time ? entry : outdated;
    };
    for (const auto& name : result.files_deleted) entry_for(name).is_deleted = true;
    for (const auto& [name, bytes] : result.files) entry_for(name).bytes = bytes;
    for (const auto& [name, mode] : result.file_modes) entry_for(name).mode = mode;
    for (const auto& name : result.files_masked) entry_for(name).is_masked = true;
    for (const auto& [name, mode] : result.folders) entry_for(name).folder_mode = mode;
    for (const auto& [name, reason] : result.files_omitted) entry_for(name).why_omitted = reason;
}

void UnreportedChanges::report_with(const CallChannel& step, Result& result) {
    const std::lock_guard lock{mutex_};
    copy_from_ended_steps(&step);
    if (entries_.empty()) return;
    const std::set<std::string> deleted{result.files_deleted.begin(), result.files_deleted.end()};
    const auto has_later_file = [&](const std::string& name) {
        return deleted.contains(name) || result.files.contains(name) || result.files_omitted.contains(name);
    };
    for (auto next = entries_.begin(); next != entries_.end();) {
        if (next->second.time > step.ended_at()) {
            ++next;
            continue;
        }
        auto taken = entries_.extract(next++);
        const std::string& name = taken.key();
        Entry& entry = taken.mapped();
        if (has_later_file(name)) continue;
        if (entry.is_deleted) result.files_deleted.push_back(name);
        if (result.folders.contains(name)) continue;
        if (entry.bytes) result.files[name] = std::move(*entry.bytes);
        if (entry.mode) result.file_modes[name] = *entry.mode;
        if (entry.is_masked) result.files_masked.push_back(name);
        if (entry.folder_mode) result.folders[name] = *entry.folder_mode;
        if (entry.why_omitted) result.files_omitted[name] = std::move(*entry.why_omitted);
    }
    std::ranges::sort(result.files_deleted);
}

void UnreportedChanges::keep(const CallChannel& step, Result& result) {
    const std::lock_guard lock{mutex_};
    copy_from_ended_steps(&step);
    copy_from(result, step.ended_at());
    result.files.clear();
}

void UnreportedChanges::forget_all() {
    const std::lock_guard lock{mutex_};
    copy_from_ended_steps(nullptr);
    entries_.clear();
}

void UnreportedChanges::forget(const std::string& path) {
    const std::lock_guard lock{mutex_};
    copy_from_ended_steps(nullptr);
    entries_.erase(path);
    entries_.erase(entries_.lower_bound(path + '/'), entries_.lower_bound(path + char{'/' + 1}));
}

}  // namespace agentbox::host
