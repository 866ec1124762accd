#include "features/overlay/omission_reason.hpp"

#include <algorithm>
#include <array>

#include <agentbox/changes.hpp>

namespace agentbox::overlay {

std::string omission_reason(protocol::Omitted::Reason reason) {
    constexpr std::array texts{"a link",         not_a_regular_file,      "too large", "too deep",
                               "too many files", "its name is not UTF-8", "unreadable"};
    const auto index = static_cast<std::size_t>(reason);
    if (index >= texts.size()) throw protocol::ProtocolError{"an unknown reason"};
    return texts.at(index);
}

bool rules_out_a_folder(std::string_view reason) {
    using enum protocol::Omitted::Reason;
    return std::ranges::any_of(std::array{link, special, too_large},
                               [&](auto each) { return reason == omission_reason(each); });
}

}  // namespace agentbox::overlay
