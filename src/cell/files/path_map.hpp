#pragma once

#include <map>
#include <string>

namespace agentbox::cell {

/// Moves the entries for a relative path, and for all that is inside it, from one map to another.
template <class Value>
void move_subtree(std::map<std::string, Value>& from, const std::string& path,
                  std::map<std::string, Value>& to) {
    to.insert(from.extract(path));
    const auto prefix = path + '/';
    for (auto next = from.lower_bound(prefix); next != from.end() && next->first.starts_with(prefix);)
        to.insert(from.extract(next++));
}

}  // namespace agentbox::cell
