#pragma once

#include <string>
#include <vector>

#include "base/protocol/cell_messages.hpp"

namespace agentbox::cell {

/// The host folder in which a cell with no mounts of its own has its writable places. For any other cell the
/// path is empty, and nothing is relocated or removed.
class PrivateFolder {
public:
    PrivateFolder() = default;
    explicit PrivateFolder(std::string path) : path_{std::move(path)} {}

    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] std::vector<std::string> places() const;

    void create() const;
    void remove() const;

    [[nodiscard]] std::string relocated(const std::string& path) const;

    /// Points $HOME, $TMPDIR and shared memory here, unless the caller has chosen them.
    void relocate(std::vector<std::string>& environment) const;
    void relocate(protocol::Start& start, const std::vector<std::string>& inputs) const;

private:
    std::string path_;
};

}  // namespace agentbox::cell
