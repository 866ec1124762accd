#pragma once

#include <optional>
#include <set>
#include <string>

namespace agentbox::cell {

/// The files that the cell's programs have open or mapped for writing, at the first time that it is asked.
class FileWriters {
public:
    /// `proc` is the cell's own /proc.
    explicit FileWriters(int proc) : proc_{proc} {}

    /// `path` is as the programs name it.
    bool is_being_written(const std::string& path);

private:
    int proc_;
    std::optional<std::set<std::string>> paths_;
};

}  // namespace agentbox::cell
