#include "cell/init/input_receiver.hpp"

namespace agentbox::cell {

bool InputReceiver::accept(const protocol::ToCell& message, protocol::ChannelFromCell& host) {
    if (const auto* piece = std::get_if<protocol::Input>(&message); piece != nullptr && maker_) {
        maker_->add(piece->bytes);
        return true;
    }
    const auto* input = std::get_if<protocol::InputFile>(&message);
    if (input == nullptr) return false;
    if (input->is_attached) {
        file_ = host.take_descriptor();
        memory_.exempt(file_);
    } else {
        maker_.emplace();
    }
    return true;
}

}  // namespace agentbox::cell
