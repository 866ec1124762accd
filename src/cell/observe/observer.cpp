#include "cell/observe/observer.hpp"

#include <sys/socket.h>
#include <sys/statfs.h>

#include <algorithm>

#include "base/net/address.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/process.hpp"
#include "cell/observe/metadata_broker.hpp"

namespace agentbox::cell {

using violations::Rule;
using Answer = protocol::NotifiedCall::Answer;

Observer::Observer(const Setting& setting, protocol::ChannelFromCell& host, sys::Fd listener,
                   sys::Fd name_server)
    : setting_{setting},
      plan_{setting.plan},
      host_{&host},
      inspector_{setting},
      listener_{std::move(listener)},
      name_server_{std::move(name_server), [this](const std::string& name) { return note_lookup(name); }} {
    if (listener_) hasten(listener_.get());
}

void Observer::report_to(protocol::ChannelFromCell& host) {
    host_ = &host;
    tally_ = {};
}

bool Observer::note_lookup(const std::string& name) {
    if (const auto rule = violations::judge_lookup(name, sys::host_name())) note({*rule, name});
    return !must_stop_;
}

void Observer::watch(sys::PollSet& events) {
    name_server_.watch(events);
    events.watch(listener_.get(), POLLIN, [this] { hear(); });
}

void Observer::hear() {
    const auto notice = Notice::receive(listener_);
    if (!notice) return;
    const auto* call = plan_.find_notified(notice->call().nr, notice->arguments());
    try {
        call == nullptr ? notice->fail(ENOSYS) : answer(*call, *notice);
    } catch (const std::system_error& error) {
        notice->fail(error.code().value());
    }
    if (!must_stop_) setting_.signals->tracer.note_answer(notice->thread());
}

void Observer::answer(const protocol::NotifiedCall& call, const Notice& notice) {
    if (call.answer == Answer::signal) {
        setting_.signals->note_call(call.name, notice);
        return notice.proceed();
    }
    if (call.answer == Answer::stack) return thread_stacks_.answer(notice);
    if (call.answer == Answer::unblock)
        return inspector_.unblocks_an_output(notice) ? notice.fail(0) : notice.proceed();
    if (call.process_argument && inspector_.is_caller(notice.int_argument(*call.process_argument), notice))
        return notice.proceed();
    if (call.answer == Answer::decoy) return answer_socket(call, notice);
    if (call.answer == Answer::forbid) return forbid(call, notice);
    if (call.answer == Answer::lack && call.name == "connect" &&
        is_name_server(read_address(notice, notice.argument(1), notice.argument(2)))) {
        notice.replace_descriptor(notice.int_argument(0), name_server_.connect());
        return notice.fail(0);
    }
    if (call.name == "connect" || call.name.starts_with("send")) last_sent_ = sys::Clock::now();
    const bool is_reported = plan_.observe.enabled && inspect(call, notice);
    if (must_stop_) return;
    if (call.name == "bind") make_way_for_bind(notice);
    if (call.answer == Answer::proceed) return notice.proceed();
    if (call.answer == Answer::broker) return perform_metadata_call(notice, setting_.folder.path());
    if (is_reported) return notice.fail(call.error);
    refuse(notice, call.error, {Rule::level_lacks, call.name});
}

bool Observer::inspect(const protocol::NotifiedCall& call, const Notice& notice) {
    // A program that has filled it may now clear up.
    check_disk(call.name == "fallocate" && notice.int_argument(1) == 0 ? notice.argument(3) : 0);
    try {
        auto attempts = inspector_.inspect(call.name, notice);
        for (auto& attempt : attempts) note(std::move(attempt));
        return !attempts.empty();
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::operation_not_permitted) throw;
        note({Rule::hidden_process, call.name});
        return true;
    }
}

/// With no network namespace there can be no real socket. A decoy lets the program go on to name its address.
void Observer::answer_socket(const protocol::NotifiedCall& call, const Notice& notice) {
    const int family = notice.int_argument(0);
    const int type = notice.int_argument(1);
    const int plain_type = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (family == AF_NETLINK) return refuse(notice, call.error, {Rule::level_lacks, "socket(AF_NETLINK)"});
    const bool is_internet = family == AF_INET || family == AF_INET6;
    if (family != AF_UNIX && !(is_internet && (plain_type == SOCK_STREAM || plain_type == SOCK_DGRAM))) {
        return forbid(call, notice);
    }
    const sys::Fd decoy{sys::check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (type & SOCK_NONBLOCK), 0),
                                   "make a decoy")};
    notice.answer_with(decoy, (type & SOCK_CLOEXEC) != 0);
}

void Observer::make_way_for_bind(const Notice& notice) const {
    if (plan_.unneeded_ports.empty()) return;
    const auto place = net::parse_endpoint(read_address(notice, notice.argument(1), notice.argument(2)));
    if (place) setting_.retained.provisions->give_up_port(place->port);
}

void Observer::forbid(const protocol::NotifiedCall& call, const Notice& notice) {
    const auto name = describe_call(call.name, notice);
    refuse(notice, call.error, {violations::judge_call(name), name});
}

void Observer::refuse(const Notice& notice, int error, violations::Attempt attempt) {
    note(std::move(attempt));
    if (!must_stop_) notice.fail(error);
}

void Observer::note(violations::Attempt attempt) {
    if (!plan_.observe.enabled) return;
    if (attempt.rule == Rule::service_probe && violations::is_name_cache(attempt.target)) return;
    const auto stop_on = plan_.observe.stop_on;
    if (stop_on && violations::severity_of(attempt.rule) >= *stop_on) must_stop_ = true;
    if (const auto* first = tally_.add(std::move(attempt))) {
        host_->post(*first);
        host_->flush();  // Before the program goes on, and perhaps runs init out of memory.
    }
}

void Observer::note_limit(Rule limit) {
    if (std::ranges::count(tally_.entries(), limit, &violations::Attempt::rule) == 0)
        note(violations::limit_hit(limit));
}

void Observer::check_disk(std::uint64_t asked_for) {
    struct statfs disk{};
    if (plan_.process || !plan_.limits.disk || ::statfs(layout::workspace, &disk) != 0) return;
    if (disk.f_bavail == 0 || disk.f_ffree == 0 || asked_for > *plan_.limits.disk) note_limit(Rule::disk);
}

void Observer::finish() {
    name_server_.drain();
    check_disk();
    for (const auto& [rule, target, count] : tally_.entries()) {
        if (count > 1) host_->post(violations::Attempt{rule, target, count - 1});
    }
}

}  // namespace agentbox::cell
