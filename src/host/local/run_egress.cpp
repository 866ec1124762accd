// The part of a run that is for a policy with a network, secrets or redaction.

#include "host/local/cell_run.hpp"
#include "host/local/proxy_process.hpp"

namespace agentbox::host {
namespace {

constexpr auto time_to_settle = std::chrono::seconds{10};

}  // namespace

void Run::provision(const Egress& egress) {
    std::vector<std::string> in_cell;
    in_cell.reserve(egress.secrets.values.size());
    for (const auto& secret : egress.secrets.values) in_cell.push_back(secret.value);
    if (egress.redaction != nullptr) redactor_.emplace(*egress.redaction, std::move(in_cell));

    if (task_.is_step()) {
        if (gate() == nullptr) return;
        if (task_.tightening) gate()->tighten(*task_.tightening);
        if (step_.start.action <= protocol::Action::python) gate()->join(*this);
        return;
    }
    // What is compiled may be shared with other tasks, so a compiler gets no secret.
    const TaskSecrets secrets = step_.compiles ? TaskSecrets{} : egress.secrets;
    if (egress.proxy != nullptr) {
        auto [for_host, for_init] = egress.proxy->open_gate();
        const auto lifetime = std::chrono::ceil<std::chrono::seconds>(step_.timeout.value_or(bounds::time) +
                                                                      std::chrono::hours{1});
        cell_->gate = std::make_shared<ProxyLink>(
            std::move(for_host),
            protocol::ProxySecrets{secrets.values, static_cast<std::uint64_t>(lifetime.count())});
        cell_->gate->join(*this);
        cell_->channel.post(protocol::ConnectProxy{}, protocol::descriptor_list(std::move(for_init)));
        result_.enforced.proxied = cell_->enforced.proxied = true;
    }
    for (const auto& file : secrets.files) cell_->channel.post(file);
}

void Run::settle_gate() {
    if (!ticket_) {
        ticket_ = gate()->settle(!task_.is_step());
        deadline_ = sys::Clock::now() + time_to_settle;
    }
    if (!ended() && deadline_ <= sys::Clock::now()) gate()->lose();
}

/// Output that could begin a match is held back. Only a caller who is watching needs it before the end.
std::optional<sys::Clock::time_point> Run::next_release() const {
    return redactor_ && (is_streamed(false) || is_streamed(true)) ? redactor_->next_pause() : std::nullopt;
}

void Run::release_output() {
    if (!redactor_) return;
    OutputRedactor& censor = *redactor_;
    for (const bool is_stderr : {false, true}) keep({is_stderr, censor.pass_output(is_stderr, {}, true)});
}

}  // namespace agentbox::host
