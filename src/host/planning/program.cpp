#include "host/planning/program.hpp"

#include <algorithm>

namespace agentbox::host {

void CompilationCache::share(Program& program, const Files& files, std::uint64_t backend_id) {
    constexpr std::size_t most_kept = 8;
    if (!program.compile) return;

    std::string key;  // Covers every input of the compiler.
    protocol::Writer writer{key};
    writer.put(backend_id);
    writer.put(program.compile->cell);
    writer.put(program.compile->start.argv);
    writer.put(program.compile->start.environment);
    writer.put(program.compile->timeout.value_or(Duration::max()).count());
    writer.put(program.source_file);
    writer.put(program.source);
    for (const auto& [name, content] : files) {
        writer.put(name);
        writer.put(content.size());
        key += content;
    }

    const auto same = std::ranges::find_if(recent_, [&](const auto& each) { return each.first == key; });
    if (same != recent_.end()) {
        program.compilation = same->second;
        recent_.erase(same);
    }
    recent_.emplace_front(std::move(key), program.compilation);
    if (recent_.size() > most_kept) recent_.pop_back();
}

}  // namespace agentbox::host
