#include "features/overlay/git_helper.hpp"

#include "base/launcher/helper_process.hpp"
#include "base/sys/text.hpp"

namespace agentbox::overlay {
namespace {

constexpr const char* out_of_time = "reading it took too long";
constexpr std::size_t longest_git_failure = 500;

}  // namespace

GitHelper::GitHelper(sys::Clock::time_point deadline) : deadline_{deadline} {
    if (sys::Clock::now() >= deadline) throw GitDataError{out_of_time};
    auto [pid, socket] = launcher::start_helper("agentbox-git");
    handle_ = sys::open_process(pid);
    channel_ = {std::move(socket), protocol::Peer::hostile};
}

GitHelper::~GitHelper() {
    sys::kill_process(handle_.get());
    sys::reap_process(handle_.get());
}

protocol::FromGitHelper GitHelper::receive() {
    for (bool is_open = true;; is_open = channel_.fill()) {
        const auto left = deadline_ - sys::Clock::now();
        if (left <= left.zero()) throw GitDataError{out_of_time};
        if (auto message = channel_.next()) {
            if (const auto* failure = std::get_if<protocol::Failure>(&*message))
                throw GitDataError{sys::escape_controls(failure->message.substr(0, longest_git_failure))};
            return std::move(*message);
        }
        if (!is_open) throw GitDataError{"agentbox-git reached a limit, or could not load libgit2"};
        channel_.flush();
        sys::wait_for(channel_.fd(), channel_.events(), left);
    }
}

}  // namespace agentbox::overlay
