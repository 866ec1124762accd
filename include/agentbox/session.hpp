#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/call.hpp>
#include <agentbox/changes.hpp>
#include <agentbox/export.hpp>
#include <agentbox/job.hpp>
#include <agentbox/result.hpp>

namespace agentbox {

/// A function of the host that the code can call. It gets `{"args": [...], "kwargs": {...}}` and returns
/// JSON, on the thread that waits for the step. The code chose the arguments, and is told the message of a
/// std::runtime_error. Any other exception cancels the step.
using Tool = std::function<std::string(std::string_view arguments)>;

struct SessionOptions {
    std::vector<ReadPath> read{};
    std::filesystem::path overlay{};
    Environment env{};
    std::map<std::string, Tool> tools{};
    ViolationCallback on_violation{};  ///< For every step. Those of the background are told as a step starts.
    std::string agent{};
    std::string tenant{};
    std::string task{};
    std::string agent_version{};
    std::string tool{};  ///< As in Job. It has nothing to do with `tools`.
};

struct FileInfo {
    enum class Type : std::uint8_t { file, folder, link, other };

    std::string name{};
    Type type = Type::file;
    std::uint32_t mode = 0;
    std::uint64_t size = 0;
    std::chrono::system_clock::time_point modified{};
};

enum class Recursive : bool { no, yes };
enum class AllowMasked : bool { no, yes };

class PendingSession;

namespace detail {
struct BindingAccess;
}
namespace host {
class SessionImpl;
}

/// One cell, kept for the length of a task. It is safe from many threads, and dropping it closes it.
class AGENTBOX_API Session {
public:
    Session(Session&&) noexcept;
    Session& operator=(Session&&) noexcept;
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    ~Session();

    /// Python runs in one interpreter that keeps its variables, a step at a time.
    Result run(Job job, const std::stop_token& stop = {});
    Result exec(Job job, const std::stop_token& stop = {});

    /// Begins a step of either kind and returns at once.
    [[nodiscard]] Call start(Job job);

    /// The same for the background: its input stays open, and it has no timeout unless the job gives one. The
    /// session keeps it until it ends.
    std::shared_ptr<Call> spawn(Job job);

    // These take any path in the cell's view, from /workspace if it is relative. They throw FileError.
    // A file that is larger than `max_bytes` is EFBIG.
    [[nodiscard]] std::string read_file(const std::string& path, ByteSize max_bytes = bounds::input);
    void write_file(const std::string& path, std::string bytes);
    [[nodiscard]] std::vector<FileInfo> list_files(const std::string& path = ".");
    void remove(const std::string& path, Recursive recursive = Recursive::no);

    /// Has a port of the host's loopback lead to one of the cell's, and returns it. For 0, a free one is
    /// chosen. Only this process's user can connect.
    std::uint16_t forward(std::uint16_t port, std::uint16_t host_port = 0);

    /// From now on a request must pass these rules too, and open connections that do not are cut. With none,
    /// the network is off. It can never widen.
    void tighten(const std::vector<NetworkRule>& allow);

    /// For a session with an overlay, also after it has ended by itself.
    [[nodiscard]] Changes changes();

    /// A new session with the same options and files. Processes and variables are not carried over.
    [[nodiscard]] Session branch();
    [[nodiscard]] PendingSession start_branch();

    /// Writes /workspace as a tar archive, whole or not at all. By default it refuses to save masked text.
    void save(const std::filesystem::path& archive, AllowMasked allow_masked = AllowMasked::no);

    /// Unpacks one over /workspace, whole or not at all, and deletes what its overlay had deleted.
    void restore(const std::filesystem::path& archive);

    /// Destroys the cell. Returns its usage, and the violations of processes that outlived their steps. If
    /// the session had ended by itself, the result also has its files and changes.
    Result close();

    [[nodiscard]] bool is_closed() const;

private:
    friend class PendingSession;
    friend struct detail::BindingAccess;

    explicit Session(std::unique_ptr<host::SessionImpl> impl);
    [[nodiscard]] host::SessionImpl& impl() const;
    /// For agentbox serve: the last part of a remote client's restore().
    std::string finish_restore(const std::string& staging);

    std::unique_ptr<host::SessionImpl> impl_;
};

/// A session that may still be waiting for its turn, under `max_cells` or a tenant's quota. It lets an event
/// loop wait with no thread. Its members are as Call's, and dropping it gives up the turn.
class AGENTBOX_API PendingSession {
public:
    PendingSession(PendingSession&&) noexcept;
    PendingSession& operator=(PendingSession&&) noexcept;
    PendingSession(const PendingSession&) = delete;
    PendingSession& operator=(const PendingSession&) = delete;
    ~PendingSession();

    /// Hands over the session, once. After wait_for has returned true, it only copies a branch's files.
    Session wait();
    bool wait_for(Duration time);
    void cancel();
    void on_progress(std::function<void()> wake);

private:
    friend class Sandbox;
    friend class Session;

    explicit PendingSession(std::unique_ptr<host::SessionImpl> impl);
    [[nodiscard]] host::SessionImpl& impl() const;

    std::unique_ptr<host::SessionImpl> impl_;
};

}  // namespace agentbox
