#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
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
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    Receiver(Receiver&&) = delete;
    Receiver& operator=(Receiver&&) = delete;

    /// A file that has not come whole is removed, and the one that it was to replace stays.
    ~Receiver() { discard_last(); }

    /// Returns the Start once it comes.
    std::optional<protocol::Start> accept(protocol::ToCell message);

private:
    void put(const protocol::PutFile& file);
    void set_folder_modes();
    void finish_last();
    void discard_last();

    const PrivateFolder& folder_;
    sys::Fd parent_;
    std::string name_;
    std::string written_name_;  ///< It differs while there is an old file.
    protocol::Node node_;
    sys::Fd file_;
    std::string link_target_;
    std::map<std::string, mode_t, std::greater<>> folder_modes_;
};

/// As mkdir -p, following no link.
sys::Fd make_folders_safely(const std::string& path);

}  // namespace agentbox::cell
