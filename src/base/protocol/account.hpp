#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/protocol/layout.hpp"
#include "base/protocol/wire.hpp"

namespace agentbox::protocol {

/// Who a program runs as. The default is the user of a cell that has no others.
struct Account {
    std::string name = layout::user_name;  ///< Empty for a number that has no name.
    std::uint32_t id = layout::user_id;
    std::uint32_t group = layout::user_id;
    std::vector<std::uint32_t> other_groups{};
    std::string home = layout::home;
    AGENTBOX_FIELDS(name, id, group, other_groups, home)
};

/// Looks up "NAME" or "UID", with any ":GROUP", in the text of /etc/passwd and /etc/group. As in Docker, a
/// number need not be listed there. Nor need "root" and "sandbox". Throws PolicyError.
Account find_account(std::string_view user, std::string_view users, std::string_view groups);

/// The same for those files under a root, whose owner may have put anything in their place.
Account find_account_in(std::string_view user, const std::string& users_file, const std::string& groups_file);

}  // namespace agentbox::protocol
