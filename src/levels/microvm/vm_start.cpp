#include "levels/microvm/vm_start.hpp"

#include <array>
#include <chrono>

#include "base/protocol/layout.hpp"

namespace agentbox::levels {
namespace {

/// For each VM but the last, which has what is left of the host's time for building a cell.
constexpr std::array patience = {std::chrono::seconds{30}, std::chrono::seconds{60}};

StartedVm launch(const std::vector<std::string>& argv) {
    auto [ours, theirs] = sys::make_socket_pair();
    return {EngineProcess{argv, std::move(theirs), layout::engine_line}, std::move(ours)};
}

/// It has not stalled if it speaks or ends, or if its host goes. Nothing is read from either.
bool stalls(StartedVm& vm, int host, sys::Clock::duration time) {
    bool is_silent = true;
    const auto on_news = [&] { is_silent = false; };
    for (const auto deadline = sys::Clock::now() + time; is_silent && sys::Clock::now() < deadline;) {
        sys::PollSet events;
        vm.vmm.watch(events);
        events.watch(vm.line.get(), POLLIN, on_news);
        events.watch(host, POLLRDHUP, on_news);
        events.wake_at(deadline);
        events.wait();
    }
    return is_silent;
}

}  // namespace

StartedVm start_vm(const std::vector<std::string>& argv, int host) {
    for (const auto time : patience) {
        auto vm = launch(argv);
        if (!stalls(vm, host, time)) return vm;
        vm.vmm.kill();
    }
    return launch(argv);
}

}  // namespace agentbox::levels
