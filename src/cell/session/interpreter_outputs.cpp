#include "cell/session/interpreter_outputs.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace agentbox::cell::session {
namespace {

/// Stops after what the pipe can hold, since a process may keep writing.
void drop_unread(const sys::Fd& pipe) {
    std::array<char, protocol::chunk_size> ignored;  // NOLINT(*-member-init)
    for (std::int64_t dropped = 0;;) {
        const auto count = ::read(pipe.get(), ignored.data(), ignored.size());
        if (count <= 0) return;
        dropped += count;
        if (dropped >= ::fcntl(pipe.get(), F_GETPIPE_SZ)) return;
    }
}

}  // namespace

InterpreterOutputs::InterpreterOutputs(bool has_users)
    : pipes_{Streams::make_output_pipe(has_users), Streams::make_output_pipe(has_users)} {}

void InterpreterOutputs::watch(sys::PollSet& events) {
    if (is_lent_) return;
    for (const auto& pipe : pipes_) {
        events.watch(pipe.read.get(), POLLIN, [this, &pipe] {
            if (!is_lent_) drop_unread(pipe.read);  // A step may have begun in this turn of the loop.
        });
    }
}

StandardStreams InterpreterOutputs::lend_to(Streams& streams) {
    for (const auto& [read, write] : pipes_) {
        drop_unread(read);
        ::fcntl(write.get(), F_SETFL, 0);  // An earlier step may have made it non-blocking.
    }
    const auto& [out, err] = pipes_;
    StandardStreams ends{streams.open_input(), sys::duplicate(out.write.get()),
                         sys::duplicate(err.write.get())};
    streams.borrow_outputs(sys::duplicate(out.read.get()), sys::duplicate(err.read.get()));
    is_lent_ = true;
    return ends;
}

}  // namespace agentbox::cell::session
