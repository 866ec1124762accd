#include "host/scheduler/concurrency_limit.hpp"

#include <algorithm>

namespace agentbox::host {
namespace {

constexpr std::size_t compilations_kept = 8;

std::string all_that_the_compiler_gets(const Task& task) {
    const Step& step = task.steps.front();
    std::string bytes;
    protocol::Writer writer{bytes};
    writer.put(step.cell);
    writer.put(step.start.argv);
    writer.put(step.start.environment);
    writer.put(step.timeout.value_or(Duration::max()).count());
    writer.put(task.source_file);
    writer.put(task.source);
    for (const auto& [name, content] : task.files) {
        writer.put(name);
        writer.put(content.size());
        bytes += content;
    }
    return bytes;
}

}  // namespace

void Lane::share_compilation(Task& task) {
    if (!task.compilation) return;
    auto key = all_that_the_compiler_gets(task);
    const auto same = std::ranges::find_if(
        recent_, [&](const Recent& each) { return each.key == key && each.realm.lock() == task.realm; });
    if (same != recent_.end()) {
        task.compilation = same->compilation;
        recent_.erase(same);
    }
    recent_.push_front({std::move(key), task.realm, task.compilation});
    if (recent_.size() > compilations_kept) recent_.pop_back();
}

}  // namespace agentbox::host
