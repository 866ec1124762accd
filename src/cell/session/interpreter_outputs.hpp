#pragma once

#include <array>

#include "cell/init/streams.hpp"

namespace agentbox::cell::session {

/// One pair of pipes for all Python steps. A worker that one step starts and another uses, as joblib's are,
/// then writes to the step that is running. What is written between steps is dropped.
class InterpreterOutputs {
public:
    explicit InterpreterOutputs(bool has_users);

    void watch(sys::PollSet& events);

    /// Has `streams` relay the pipes until `take_back`. Returns the program's ends.
    StandardStreams lend_to(Streams& streams);
    void take_back() { is_lent_ = false; }

private:
    std::array<sys::Pipe, 2> pipes_;
    bool is_lent_ = false;
};

}  // namespace agentbox::cell::session
