#include <grp.h>
#include <linux/random.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <ctime>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "cell/walls/privileges.hpp"
#include "levels/cgroups/meter.hpp"
#include "levels/guest/bridge.hpp"
#include "levels/microvm/microvm.hpp"
#include "levels/microvm/multiplexer.hpp"

// What a microVM's first process does before there is a cell.
namespace agentbox::levels {

/// Mounts the kernel's file systems and the inputs, and returns the port to the outer cell.
sys::Fd finish_booting();

void add_entropy(const std::string& bytes);
void set_clock(const vm::Time& time);

/// Fits a plan that was made on the host to this kernel.
void adapt_to_guest(protocol::Plan& plan);

/// Forks a spawner that is an ordinary user with a delegated cgroup, and returns its socket.
sys::Fd start_spawner(const std::function<void()>& run_spawner);

namespace {

constexpr const char* cgroups = "/sys/fs/cgroup";
constexpr const char* delegated = "/sys/fs/cgroup/job";
constexpr auto longest_wait_for_port = std::chrono::seconds{30};

/// The kernel learns of the port from the VMM, some time after its driver is loaded.
sys::Fd open_port() {
    for (const auto deadline = sys::Clock::now() + longest_wait_for_port; sys::Clock::now() < deadline;
         ::poll(nullptr, 0, 2)) {
        for (const auto& name : sys::list_folder("/dev")) {
            if (!name.starts_with("vport")) continue;
            sys::Fd port = sys::open_path("/dev/" + name, O_RDWR | O_NONBLOCK);
            for (pollfd state{port.get(), 0, 0}; ::poll(&state, 1, 0) > 0 && sys::Clock::now() < deadline;)
                ::poll(nullptr, 0, 2);  // It is hung up until the VMM says that it is connected.
            return port;
        }
    }
    throw HostError{"the microVM has no port to its host"};
}

void delegate_cgroup() {
    for (const char* child : {"spawner", "cells"}) sys::make_folders(sys::join(delegated, child));
    for (const char* group : {cgroups, delegated})
        sys::write_setting(AT_FDCWD, sys::join(group, "cgroup.subtree_control"), "+memory +pids");
    for (const char* part : {"cgroup.procs", "cells", "cells/cgroup.procs", "cells/cgroup.subtree_control"})
        sys::check(::chown(sys::join(delegated, part).c_str(), layout::user_id, layout::user_id),
                   "delegate a cgroup");
}

}  // namespace

sys::Fd finish_booting() {
    if (::getpid() != 1) throw HostError{"it is not the first process of a guest"};
    sys::mount_new("proc", "/proc", 0);
    sys::mount_new("sysfs", "/sys", 0);
    sys::mount_new("cgroup2", cgroups, 0);
    sys::mount_new("devtmpfs", "/dev", 0);
    sys::make_folders("/dev/pts");
    // These are mounted apart from the root because, unlike its files, theirs may change.
    for (const auto& [tag, folder] : layout::guest_shares) {
        if (folder == std::string_view{layout::guest_root}) continue;
        sys::check(::mount(tag, folder, "9p", MS_RDONLY, "trans=virtio,msize=512000,cache=mmap"),
                   "mount the {}", tag);
    }
    constexpr rlimit descriptors{1 << 20, 1 << 20};
    sys::check(::setrlimit(RLIMIT_NOFILE, &descriptors), "raise the limit on descriptors");
    delegate_cgroup();
    return open_port();
}

void add_entropy(const std::string& bytes) {
    struct {
        int bits = 0;
        int size = 0;
        std::array<char, 64> bytes{};
    } pool;
    pool.size = static_cast<int>(bytes.copy(pool.bytes.data(), pool.bytes.size()));
    pool.bits = 8 * pool.size;
    const sys::Fd random = sys::open_path("/dev/random", O_WRONLY);
    sys::check(::ioctl(random.get(), RNDADDENTROPY, &pool), "add entropy");
    sys::check(::ioctl(random.get(), RNDRESEEDCRNG), "use the new entropy");
}

void set_clock(const vm::Time& time) {
    const timespec now{time.nanoseconds / std::nano::den, time.nanoseconds % std::nano::den};
    sys::check(::clock_settime(CLOCK_REALTIME, &now), "set the clock");
}

void adapt_to_guest(protocol::Plan& plan) {
    plan.cell.limits.cgroup = sys::join(delegated, "cells");
    std::map<std::string, std::string> source_of;  // A mask may be a copy of an earlier one.
    for (auto& mask : plan.cell.proc_masks) {
        if (source_of.contains(mask.from)) mask.from = source_of.at(mask.from);
        source_of[mask.at] = mask.from;
    }
    std::erase_if(plan.cell.proc_masks, [](const protocol::Bind& mask) { return !sys::try_status(mask.at); });
}

sys::Fd start_spawner(const std::function<void()>& run_spawner) {
    auto [ours, theirs] = sys::make_socket_pair();
    if (sys::check(::fork(), "start the spawner") != 0) return std::move(ours);
    const int socket = sys::duplicate(theirs.get(), protocol::host_handle + 1).release();
    const int host = sys::duplicate(sys::open_process(1).get(), protocol::host_handle + 1).release();
    sys::redirect(socket, protocol::helper_socket);
    sys::redirect(host, protocol::host_handle);
    sys::write_setting(AT_FDCWD, sys::join(delegated, "spawner/cgroup.procs"), "0");
    constexpr unsigned id = layout::user_id;  // The outer cell's files are that user's.
    sys::check(::setgroups(0, nullptr) | ::setresgid(id, id, id) | ::setresuid(id, id, id), "become a user");
    cell::set_dumpable(true);
    run_spawner();
    ::_exit(0);
}

namespace {

using Descriptors = std::vector<sys::Fd>;

/// Turns thrashing into an out-of-memory kill. In a VM a cell is charged for its runtime's cached files, and
/// near its limit the kernel would drop and refetch them for ever.
class ThrashGuard {
public:
    /// `group` is a v2 cgroup with a memory limit.
    explicit ThrashGuard(std::string group);

    /// Has the kernel kill a process if the cell has been thrashing since the last check.
    void check();

private:
    std::string group_;
    std::uint64_t limit_;
    std::uint64_t refetched_ = 0;
};

constexpr std::uint64_t least_for_files = std::uint64_t{8} << 20U;
constexpr std::uint64_t most_refetched_pages = 256;

std::string read_group_file(const std::string& group, const char* name) {
    return sys::try_read_file(sys::join(group, name)).value_or("");
}

ThrashGuard::ThrashGuard(std::string group)
    : group_{std::move(group)},
      limit_{sys::leading_number(read_group_file(group_, "memory.max")).value_or(0)} {}

void ThrashGuard::check() {
    const auto statistics = read_group_file(group_, "memory.stat");
    const auto figure = [&](const char* key) { return sys::keyed_number(statistics, key).value_or(0); };
    const auto refetched = figure("workingset_refault_file");
    const bool thrashes = refetched - std::exchange(refetched_, refetched) > most_refetched_pages;
    const auto held = figure("anon") + figure("shmem");
    if (!thrashes || held + figure("kernel") + std::min(least_for_files, limit_ / 4) < limit_) return;
    // A limit below what cannot be dropped makes the kernel choose, kill and count as it always does.
    for (const auto limit : {held - (held / 16), limit_})
        sys::try_write_setting(AT_FDCWD, sys::join(group_, "memory.max"), std::to_string(limit));
}

constexpr auto report_period = std::chrono::milliseconds{250};

/// A sockaddr, as a system call fills one in.
struct SocketAddress {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;

    sockaddr* address() { return reinterpret_cast<sockaddr*>(&storage); }
    [[nodiscard]] std::string bytes() const { return {reinterpret_cast<const char*>(&storage), size}; }
};

class Guest {
public:
    Guest(sys::Fd port, const std::function<void()>& run_spawner)
        : spawner_{start_spawner(run_spawner), protocol::Peer::trusted},
          channel_{std::move(port), protocol::Peer::trusted} {}

    void run() {
        auto [ours, theirs] = sys::make_socket_pair();
        host_ = {std::move(ours), protocol::Peer::trusted};
        multiplexer_.attach(0, std::move(theirs));
        try {
            forwarder_.emplace(host_, build_cell(),
                               [this](protocol::ToCell& message) { return intercept(message); });
        } catch (const std::exception& error) {
            host_.send(protocol::to_failure(error));
        }
        while (true) poll_once();  // Its host ends it.
    }

private:
    sys::Fd build_cell() {
        channel_.send(vm::Booted{});
        auto setup = std::get<vm::Setup>(channel_.await().value_or(vm::Time{}));
        channel_.send(vm::Time{});
        set_clock(std::get<vm::Time>(channel_.await().value_or(vm::End{})));
        add_entropy(setup.entropy);
        adapt_to_guest(setup.plan);
        spawner_.post(setup.plan);
        spawner_.send(protocol::BuildCell{0, setup.spec});
        while (const auto message = spawner_.await()) {
            if (const auto* failure = std::get_if<protocol::Failure>(&*message))
                std::rethrow_exception(protocol::to_exception(*failure));
            if (const auto* failed = std::get_if<protocol::CellFailed>(&*message))
                std::rethrow_exception(protocol::to_exception(failed->failure));
            if (const auto* ready = std::get_if<protocol::SpawnerReady>(&*message)) {
                if (!ready->warnings.empty()) throw HostError{"in the microVM, " + ready->warnings.front()};
                landlock_ = ready->landlock;
            }
            if (const auto* built = std::get_if<protocol::CellBuilt>(&*message)) {
                counters_ = cgroups::Counters{built->meter};
                counters_.keep_files_open();
                thrash_guard_.emplace(built->meter.memory_folder);
                return spawner_.take_descriptor();
            }
        }
        throw HostError{"the microVM's spawner ended"};
    }

    void poll_once() {
        if (forwarder_ && forwarder_->is_over()) forwarder_.reset();
        if (!forwarder_) host_.release();
        if (sys::Clock::now() >= next_report_) {
            if (thrash_guard_) thrash_guard_->check();
            report();
            next_report_ = sys::Clock::now() + report_period;
        }
        sys::PollSet events;
        events.wake_at(next_report_);
        for (auto& socket : sockets_) {
            if (&socket == &sockets_.front()) {
                events.watch(socket.get(), POLLIN, [this] { pass_query(); });
            } else if (multiplexer_.has_room()) {
                events.watch(socket.get(), POLLIN, [this, &socket] { pass_connections(socket); });
            }
        }
        multiplexer_.watch(events);
        if (forwarder_) forwarder_->watch(events);
        events.wait();
    }

    void report() {
        channel_.post(protocol::GuestReport{
            static_cast<std::uint64_t>(counters_.cpu_time().value_or(std::chrono::nanoseconds{}).count()),
            counters_.peak_memory().value_or(0), counters_.memory_kills(), counters_.refused_forks(),
            landlock_});
    }

    void on_message(const vm::Message& message) {
        if (const auto* time = std::get_if<vm::Time>(&message)) set_clock(*time);
        if (const auto* trust = std::get_if<protocol::Trust>(&message)) trust_ = *trust;
        if (const auto* open = std::get_if<vm::Open>(&message)) {
            auto [ours, theirs] = sys::make_socket_pair();
            multiplexer_.attach(open->stream, std::move(ours));
            opened_.push_back(std::move(theirs));
        }
        if (const auto* answer = std::get_if<vm::Datagram>(&message))
            ::sendto(sockets_.front().get(), answer->bytes.data(), answer->bytes.size(), MSG_DONTWAIT,
                     reinterpret_cast<const sockaddr*>(answer->client.data()), answer->client.size());
    }

    std::optional<Descriptors> intercept(protocol::ToCell& message) {
        shift_expiry(message, 1);
        if (std::holds_alternative<protocol::ConnectProxy>(message)) {
            act_as_proxy();
            return std::nullopt;
        }
        if (!carries_a_stream(message)) return Descriptors{};
        auto descriptors = protocol::descriptor_list(std::move(opened_.front()));
        opened_.pop_front();
        return descriptors;
    }

    void act_as_proxy() {
        auto [ours, theirs] = sys::make_socket_pair();
        if (forwarder_)
            forwarder_->inside().send(protocol::ConnectProxy{}, protocol::descriptor_list(std::move(theirs)));
        protocol::Channel<protocol::Trust, protocol::Sockets> init{std::move(ours), protocol::Peer::trusted};
        const auto given = init.await();
        while (given && sockets_.size() <= given->ports.size()) sockets_.push_back(init.take_descriptor());
        init.send(trust_);
    }

    void pass_query() {
        std::array<char, 512> query{};
        SocketAddress client;
        const auto size = ::recvfrom(sockets_.front().get(), query.data(), query.size(), MSG_DONTWAIT,
                                     client.address(), &client.size);
        if (size > 0)
            channel_.post(vm::Datagram{client.bytes(), {query.data(), static_cast<std::size_t>(size)}});
    }

    void pass_connections(sys::Fd& listener) {
        while (multiplexer_.has_room()) {
            sys::Fd connection{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
            if (!connection && errno == EINVAL) return listener.close();  // Init has given up its port.
            SocketAddress asked_for;
            if (!connection || ::getsockname(connection.get(), asked_for.address(), &asked_for.size) != 0)
                return;
            sys::set_no_delay(connection.get());
            channel_.post(vm::Open{last_stream_ += 2, asked_for.bytes()});
            multiplexer_.attach(last_stream_, std::move(connection));
        }
    }

    protocol::Channel<protocol::ToSpawner, protocol::FromSpawner> spawner_;
    vm::Channel channel_;
    Multiplexer multiplexer_{channel_, [this](const vm::Message& message) { on_message(message); },
                             [this](vm::StreamId id) {
                                 if (id % 2 == 0) report();  // This data may end a call or a step.
                             }};
    protocol::ChannelFromCell host_{sys::Fd{}, protocol::Peer::trusted};
    std::optional<Forwarder> forwarder_;
    cgroups::Counters counters_;
    std::optional<ThrashGuard> thrash_guard_;
    std::uint64_t landlock_ = 0;
    sys::Clock::time_point next_report_;
    std::deque<sys::Fd> opened_;
    protocol::Trust trust_;
    Descriptors sockets_;  ///< The name server's, then the listeners.
    // Connections are numbered above steps, so that they are read first.
    vm::StreamId last_stream_ = (vm::StreamId{1} << 32U) + 1;
};

}  // namespace

void run_microvm_init(const std::function<void()>& run_spawner) {
    Guest{finish_booting(), run_spawner}.run();
    ::_exit(1);
}

}  // namespace agentbox::levels
