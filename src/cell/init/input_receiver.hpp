#pragma once

#include <optional>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/input_file.hpp"
#include "cell/init/memory_meter.hpp"

namespace agentbox::cell {

/// Takes the input that the host sends whole, ahead of a Start.
class InputReceiver {
public:
    explicit InputReceiver(MemoryMeter& memory) : memory_{memory} {}

    /// False for a message that is not about that input.
    bool accept(const protocol::ToCell& message, protocol::ChannelFromCell& host);

    /// Empty if the input is a stream.
    sys::Fd take_file() { return maker_ ? maker_->finish() : std::move(file_); }

private:
    MemoryMeter& memory_;
    sys::Fd file_;
    std::optional<protocol::InputFileMaker> maker_;
};

}  // namespace agentbox::cell
