#include "levels/guest/forwarder.hpp"

namespace agentbox::levels {
namespace {

constexpr std::size_t most_unsent = 4 * protocol::chunk_size;

}  // namespace

void Forwarder::watch(sys::PollSet& events) {
    const auto watch_side = [&](protocol::FrameSocket& side, const protocol::FrameSocket& other,
                                void (Forwarder::*read)()) {
        if (side.unsent() > 0) events.watch(side.fd(), POLLOUT, [&side] { side.flush(); });
        if (other.unsent() < most_unsent) events.watch(side.fd(), POLLIN, [this, read] { (this->*read)(); });
    };
    watch_side(outside_, inside_, &Forwarder::read_outside);
    if (!inside_has_gone_) watch_side(inside_, outside_, &Forwarder::read_inside);
}

void Forwarder::read_outside() {
    outside_has_gone_ = !outside_.fill();
    while (auto message = outside_.next()) {
        if (auto descriptors = intercept_(*message)) inside_.post(*message, std::move(*descriptors));
    }
    inside_.flush();
}

void Forwarder::read_inside() {
    inside_has_gone_ = !inside_.fill();
    while (const auto message = inside_.next()) {
        cell_has_replied_ = true;
        outside_.post(*message);
    }
    outside_.flush();
}

}  // namespace agentbox::levels
