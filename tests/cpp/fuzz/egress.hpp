#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace agentbox::fuzz {

/// The first byte chooses a parser, and the second how the rest is cut into pieces. It throws
/// std::logic_error where a promise does not hold.
void try_egress(std::string_view input);

/// Well-formed inputs, to start from.
std::vector<std::string> egress_seeds();

}  // namespace agentbox::fuzz
