#include "cell/init/egress_setup.hpp"

#include <unistd.h>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "cell/observe/name_server.hpp"

namespace agentbox::cell {
namespace {

constexpr const char* authorities = "trust/ca.pem";
constexpr const char* java_authorities = "trust/cacerts";
constexpr const char* system_authorities = "/etc/ssl/certs/ca-certificates.crt";

void mount_read_only(const std::string& part, const std::string& at) {
    sys::bind(sys::join(layout::trust_folder, part), at);
    sys::seal_tree(sys::open_path(at, O_PATH).get());
}

}  // namespace

EgressSetup::EgressSetup(const protocol::CellPlan& plan)
    : ports_{plan}, adds_to_bundle_{plan.has_writable_root()}, secret_mode_{plan.users ? 0444U : 0400U} {
    sys::mount_new("tmpfs", layout::trust_folder, MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755,size=8m");
    folder_ = sys::open_path(layout::trust_folder, O_PATH);
    for (const char* part : {"trust", "secrets"}) sys::make_folders_beneath(folder(), part, 0755);
    if (plan.has_secret_files) mount_read_only("secrets", layout::secret_files);
    if (!plan.proxied_ports.empty()) {
        sys::open_at(folder(), authorities, O_WRONLY | O_CREAT, 0644);
        // A package's scripts replace these files, which they could not do to a mount.
        const bool covers_stores = !plan.has_writable_root();
        if (covers_stores && ::access(system_authorities, F_OK) == 0)
            mount_read_only(authorities, system_authorities);
        sys::open_at(folder(), java_authorities, O_WRONLY | O_CREAT, 0644);
        for (const auto& store : plan.java_trust_stores) {
            if (covers_stores && ::access(store.c_str(), F_OK) == 0) mount_read_only(java_authorities, store);
        }
        name_server_ = bind_name_server();
    }
    mount_read_only("trust", layout::trust_folder);  // Last: it covers the writable mount.
}

protocol::Trust EgressSetup::connect_proxy(sys::Fd proxy) {
    protocol::Channel<protocol::Sockets, protocol::Trust> channel{std::move(proxy), protocol::Peer::trusted};
    auto sockets = protocol::descriptor_list(std::move(name_server_));
    const auto description = ports_.hand_over(sockets);
    channel.send(description, std::move(sockets));
    const auto trust = channel.await();
    if (!trust)
        throw HostError{"agentbox-proxy ended before the program could start; the next call starts another"};
    sys::write_all(sys::open_at(folder(), authorities, O_WRONLY).get(), trust->certificates);
    sys::write_all(sys::open_at(folder(), java_authorities, O_WRONLY).get(), trust->java_store);
    // A preloaded module read ca.pem while it was empty, but searches the folder for each connection.
    sys::check(::symlinkat("ca.pem", folder(), sys::join("trust", trust->file_name).c_str()),
               "name the cell's authority");
    if (adds_to_bundle_) add_to_bundle(trust->certificates);
    proxy_ = channel.release();
    return *trust;
}

/// su and sudo drop the variables that name the authority. This is done before any program runs.
void EgressSetup::add_to_bundle(std::string_view certificates) {
    constexpr std::string_view end = "-----END CERTIFICATE-----\n";
    authority_ = certificates.substr(0, certificates.find(end) + end.size());
    const sys::Fd bundle{
        ::open(system_authorities, O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
    if (!bundle || !S_ISREG(sys::status_of(bundle.get()).st_mode)) return;
    sys::write_all(bundle.get(), authority_);
    bundle_changed_ = sys::status_of(bundle.get()).st_ctim;
}

void EgressSetup::mark_additions(Additions& additions) const {
    additions.text = authority_;
    const auto now = sys::try_status(system_authorities);
    if (now && sys::nanoseconds_of(now->st_ctim) == sys::nanoseconds_of(bundle_changed_))
        additions.paths.insert(system_authorities);
}

void EgressSetup::put_secret(const protocol::PutSecret& secret) {
    const sys::Clock::time_point expiry{std::chrono::nanoseconds{secret.expiry.value_or(0)}};
    if (secret.expiry && expiry <= sys::Clock::now()) return;
    const auto path = sys::join("secrets", secret.name);
    sys::Fd file = sys::open_at(folder(), path, O_WRONLY | O_CREAT | O_EXCL, secret_mode_);
    sys::write_all(file.get(), secret.bytes);
    if (secret.expiry) expiries_.emplace(expiry, std::pair{path, std::move(file)});
}

void EgressSetup::watch(sys::PollSet& events) {
    events.watch(proxy_.get(), POLLIN, [this] {
        proxy_.close();
        ports_.close_own_copies();
    });
    for (; !expiries_.empty() && expiries_.begin()->first <= sys::Clock::now();
         expiries_.erase(expiries_.begin())) {
        const auto& [path, file] = expiries_.begin()->second;
        // Truncate it too, in case a program holds it open.
        sys::check(::ftruncate(file.get(), 0) == 0 ? ::unlinkat(folder(), path.c_str(), 0) : -1,
                   "remove a secret that has expired");
    }
    if (!expiries_.empty()) events.wake_at(expiries_.begin()->first);
}

}  // namespace agentbox::cell
