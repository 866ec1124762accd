// The codecs of the largest messages, which would otherwise be compiled again wherever one is sent.

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/spawner_messages.hpp"

namespace agentbox::protocol {

template void encode(const ToCell&, std::string&);
template ToCell decode(std::string_view);
template void encode(const FromCell&, std::string&);
template FromCell decode(std::string_view);

template void encode(const ToSpawner&, std::string&);
template ToSpawner decode(std::string_view);
template void encode(const FromSpawner&, std::string&);
template FromSpawner decode(std::string_view);
template void encode(const ToTemplate&, std::string&);
template ToTemplate decode(std::string_view);
template void encode(const FromTemplate&, std::string&);
template FromTemplate decode(std::string_view);

}  // namespace agentbox::protocol
