#include "cell/init/supervisor.hpp"

#include <algorithm>
#include <csignal>

#include "base/sys/errors.hpp"
#include "cell/files/write_back.hpp"
#include "cell/init/program.hpp"

namespace agentbox::cell {
namespace {

void add_unless_set(std::vector<std::string>& environment, const std::string& key, const std::string& value) {
    const auto is_it = [&](const std::string& variable) { return variable.starts_with(key); };
    if (!value.empty() && std::ranges::none_of(environment, is_it)) environment.push_back(key + value);
}

}  // namespace

void add_account_variables(std::vector<std::string>& environment, const protocol::Account& account) {
    add_unless_set(environment, "HOME=", account.home);
    add_unless_set(environment, "USER=", account.name);
}

template <class Action>
void Supervisor::or_fail(Action action) {
    try {
        action();
    } catch (const std::exception& error) {
        if (!try_abandon()) throw;
        host_.post(protocol::to_failure(error));
        phase_ = Phase::done;
    }
}

void Supervisor::run() try {
    for (; phase_ != Phase::done; advance_phase()) {
        if (phase_ == Phase::sending) {
            host_.drain();  // Nothing else is left to serve.
            if (awaits_write_back()) cell_.write_back->complete();
            continue;
        }
        host_.flush();
        sys::PollSet events;
        watch(events);
        if (is_running()) cell_.watchdog->watch(events);
        events.wait();
        if (host_has_gone_ && is_running()) throw HostError{"the host has let go of the cell"};
    }
    if (host_has_gone_) kill_all();
    if (sender_) cell_.folder.remove();  // Before the host can read Done.
    host_.flush();
} catch (...) {
    kill_all();
    throw;
}

void Supervisor::watch(sys::PollSet& events) {
    if (is_running()) watch_program(events);
    if (!host_has_gone_)
        events.watch(host_.fd(), host_.events(), [this] { or_fail([this] { read_host(); }); });
    if (is_running()) streams_.watch(events);
    if (phase_ == Phase::sending && host_.unsent() == 0 && !awaits_write_back())
        events.wake_at(sys::Clock::now());
}

void Supervisor::read_host() {
    host_has_gone_ = !host_.fill();
    while (auto message = host_.next()) {
        if (phase_ == Phase::receiving) {
            receive(std::move(*message));
        } else if (const auto* signal = std::get_if<protocol::Signal>(&*message)) {
            if (signal_target() != 0) send_signal(signal->number);
        } else if (std::holds_alternative<protocol::Stop>(*message)) {
            stop();
        } else if (!accept(*message) && is_running()) {
            throw protocol::ProtocolError{"a message out of turn"};
        }
    }
    if (phase_ == Phase::running) streams_.pass_input();
    if (host_has_gone_) stop();
}

void Supervisor::receive(protocol::ToCell message) {
    if (std::holds_alternative<protocol::ConnectProxy>(message)) {
        cell_.handles.egress->connect_proxy(host_.take_descriptor());
    } else if (const auto* build = std::get_if<protocol::Build>(&message)) {
        attach_folders(*build);
    } else if (cell_.handles.late_mounter) {
        throw protocol::ProtocolError{"a call, before its folders"};
    } else if (const auto* secret = std::get_if<protocol::PutSecret>(&message)) {
        cell_.handles.egress->put_secret(*secret);
    } else if (std::holds_alternative<protocol::ConnectWriter>(message)) {
        cell_.write_back->connect(host_);
    } else if (const auto* network = std::get_if<protocol::JoinNetwork>(&message)) {
        cell_.network->join(*network, host_.take_descriptor(), cell_.handles.mounts.hosts.get());
    } else if (const auto* run_as = std::get_if<protocol::RunAs>(&message)) {
        if (!cell_.plan.grants_root()) throw protocol::ProtocolError{"a user, where root is not granted"};
        account_ = sys::at_place(
            "user", [&] { return protocol::find_account_in(run_as->user, "/etc/passwd", "/etc/group"); });
    } else if (const auto* input = std::get_if<protocol::InputFile>(&message)) {
        if (input->is_attached) {
            input_file_ = host_.take_descriptor();
            cell_.memory->exempt(input_file_);
        } else {
            input_maker_.emplace();
        }
    } else if (const auto* piece = std::get_if<protocol::Input>(&message); piece != nullptr && input_maker_) {
        input_maker_->add(piece->bytes);
    } else if (auto start = receiver_.accept(std::move(message), owner())) {
        begin(std::move(*start));
    }
}

void Supervisor::attach_folders(const protocol::Build& /*build*/) {
    throw protocol::ProtocolError{"a message out of turn"};
}

void Supervisor::complete(protocol::Start& start) const {
    if (start.account) add_account_variables(start.environment, *start.account);
}

void Supervisor::begin(protocol::Start start) {
    start_ = std::move(start);
    start_.account = account_;
    complete(start_);
    cell_.folder.relocate(start_, cell_.view.readable);
    streams_.limit(start_);
    if (cell_.write_back && starts_alone()) cell_.write_back->note_idle();
    prepare();
    phase_ = Phase::running;
    began_ = sys::Clock::now();
    launch();
}

std::optional<FileOwner> Supervisor::owner() const {
    const auto& users = cell_.plan.users;
    if (!account_ || !users || users->is_pretended) return std::nullopt;
    return FileOwner{account_->id, account_->group};
}

bool Supervisor::awaits_write_back() const {
    return write_back_round_ > 0 && !host_has_gone_ && !cell_.write_back->has_finished(write_back_round_);
}

bool Supervisor::accept(const protocol::ToCell& message) {
    if (streams_.interrupts(message)) cell_.signals->note_signal(-1, SIGINT);
    return streams_.accept(message);
}

void Supervisor::send_signal(int number) {
    cell_.signals->send(signal_target(), number);
}

void Supervisor::stop() {
    if (phase_ == Phase::running) phase_ = Phase::stopping;
    if (phase_ == Phase::receiving) phase_ = Phase::done;
}

bool Supervisor::advance() {
    or_fail([this] { advance_phase(); });
    host_.flush();
    return phase_ != Phase::done || host_.unsent() > 0;
}

/// It does not flush, so a short call's last output, Exit and Done reach the host in one write.
void Supervisor::advance_phase() {
    if (const auto exit = is_running() ? poll_exit() : std::nullopt) finish(*exit);
    if (phase_ == Phase::sending && !awaits_write_back() &&
        (host_has_gone_ || !sender_ || sender_->advance())) {
        host_.post(protocol::Done{});
        phase_ = Phase::done;
    }
}

void Supervisor::end_as(protocol::Exit::Ending ending) {
    if (is_running()) or_fail([&] { finish({ending}); });
}

void Supervisor::finish(protocol::Exit exit) {
    exit.wall_nanoseconds = std::chrono::nanoseconds{sys::Clock::now() - began_}.count();
    const protocol::FromCell report = clean_up(exit);
    host_.post(report);
    phase_ = std::holds_alternative<protocol::Exit>(report) ? Phase::sending : Phase::done;
    if (phase_ != Phase::sending) return;
    sender_.emplace(host_, files_to_return(), start_.most_file_bytes);
    if (cell_.write_back && start_.collect_mode != protocol::CollectMode::nothing)
        write_back_round_ = cell_.write_back->request_round();
}

}  // namespace agentbox::cell
