// Several sessions on one thread, which blocks only in poll(). Each opens, gets a file, has a command sort
// its input into that file, reads the file back and closes.

#include <poll.h>

#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <agentbox/agentbox.hpp>

namespace {

class Loop {
public:
    /// Calls `then` with the value of a Call, a PendingSession or a Pending. `meanwhile` runs at each
    /// progress.
    template <class Waited, class Then>
    void when_done(Waited waited, Then then, const std::function<void(Waited&)>& meanwhile = {}) {
        const auto held = std::make_shared<Waited>(std::move(waited));
        poller_.watch(*held, ++last_token_);
        if (meanwhile) meanwhile(*held);
        handlers_[last_token_] = [held, then, meanwhile] {
            if (meanwhile) meanwhile(*held);
            if (!held->wait_for(agentbox::Duration::zero())) return false;
            if constexpr (std::is_void_v<decltype(held->wait())>) {
                held->wait();
                then();
            } else {
                then(held->wait());
            }
            return true;
        };
    }

    void run() {
        while (!handlers_.empty()) {
            pollfd readable{poller_.descriptor(), POLLIN, 0};  // Your own descriptors would go beside it.
            ::poll(&readable, 1, -1);
            for (const auto token : poller_.take()) {
                if (handlers_.contains(token) && handlers_[token]()) handlers_.erase(token);
            }
        }
    }

private:
    agentbox::Poller poller_;
    std::map<std::uint64_t, std::function<bool()>> handlers_;
    std::uint64_t last_token_ = 0;
};

class Task {
public:
    Task(Loop& loop, agentbox::Sandbox& box, std::string name) : loop_{loop}, name_{std::move(name)} {
        for (int number = 300'000; number > 0; --number) input_ += std::to_string(number) + '\n';
        loop_.when_done(box.start_session(),
                        [this](agentbox::Session opened) { begin(session_.emplace(std::move(opened))); });
    }

private:
    void begin(agentbox::Session& session) {
        // The command waits for the file, since a session takes its operations in order.
        loop_.when_done(session.start_write_file("answer", name_ + ": "), [] {});
        loop_.when_done<agentbox::Call>(
            session.start({.argv = {"sh", "-c", "sort -n | tail -1 >> answer"}, .keep_input_open = true}),
            [this, &session](const agentbox::Result& result) {
                result.check();
                finish(session);
            },
            [this](agentbox::Call& call) { feed(call); });
    }

    void feed(agentbox::Call& call) {
        if (input_.empty()) return;
        input_.erase(0, call.try_write(input_));
        if (input_.empty()) call.close_input();
    }

    void finish(agentbox::Session& session) {
        loop_.when_done(session.start_read_file("answer"),
                        [](const std::string& text) { std::cout << text; });
        loop_.when_done(session.start_close(), [](const agentbox::Result&) {});
    }

    Loop& loop_;
    std::string name_;
    std::string input_;
    std::optional<agentbox::Session> session_;
};

}  // namespace

int main() {
    try {
        agentbox::Sandbox box;
        Loop loop;
        Task first{loop, box, "first"};
        Task second{loop, box, "second"};
        loop.run();
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
