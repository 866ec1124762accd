#pragma once

#include <optional>
#include <string>

#include "cell/private_folder.hpp"
#include "protocol/cell_messages.hpp"

namespace agentbox::cell {

/// Writes the files that the host sends ahead of a Start, in place of any of the same name. It follows no
/// link, since in a session the program has been there first.
class Receiver {
public:
    explicit Receiver(const PrivateFolder& folder) : folder_{folder} {}

    /// Returns the Start once it comes.
    std::optional<protocol::Start> accept(protocol::ToCell message);

private:
    void put(const protocol::PutFile& file);
    void finish_last();

    const PrivateFolder& folder_;
    sys::Fd parent_;
    std::string name_;
    protocol::Node node_;
    sys::Fd file_;
    std::string link_target_;
};

/// As mkdir -p, following no link.
sys::Fd make_folders_safely(const std::string& path);

}  // namespace agentbox::cell
