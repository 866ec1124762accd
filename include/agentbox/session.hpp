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
#include <agentbox/pending.hpp>
#include <agentbox/result.hpp>

namespace agentbox {

/// A host function that the code can call. It receives `{"args": [...], "kwargs": {...}}` and returns JSON,
/// on the thread that waits for the step. The arguments are untrusted. If it throws std::runtime_error, the
/// code receives the message. Any other exception cancels the step.
using Tool = std::function<std::string(std::string_view arguments)>;

struct SessionOptions {
    std::vector<ReadPath> read{};
    std::filesystem::path overlay{};
    Environment env{};
    std::map<std::string, Tool> tools{};
    /// Called for every step. Violations of background processes are delivered when a step starts.
    ViolationCallback on_violation{};
    std::string agent{};
    std::string tenant{};
    std::string task{};
    std::string agent_version{};
    std::string tool{};  ///< As Job::tool. Unrelated to `tools`.
    std::string user{};  ///< As Job::user, for the interpreter, the file functions and steps that name none.
    std::vector<ReadPath> write{};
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

namespace bounds {
inline constexpr ByteSize step_files = mebibytes(64);  ///< Returned by one step. The largest are only named.
inline constexpr std::size_t checkpoints = 100;        ///< That one session holds at once.
}  // namespace bounds

class PendingSession;

namespace detail {
struct BindingAccess;
struct SessionAccess;
}  // namespace detail
namespace host {
class SessionImpl;
class SessionOpening;
}  // namespace host

/// A moment of one session, to roll back to. It holds room in the cell until its last copy is destroyed.
class Checkpoint {
private:
    friend class host::SessionImpl;

    explicit Checkpoint(std::shared_ptr<const std::string> name) : name_{std::move(name)} {}

    std::shared_ptr<const std::string> name_;
};

/// One cell, kept for the length of a task. Thread-safe. The destructor finishes any Pending operations, and
/// closes the session.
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

    /// Starts job.source or job.argv as a step, and returns at once.
    [[nodiscard]] Call start(Job job);

    /// Runs job.source in one bash that keeps its folder, variables and functions, a command at a time.
    Result shell(Job job, const std::stop_token& stop = {});
    Result shell(std::string command, const std::stop_token& stop = {});
    [[nodiscard]] Call start_shell(Job job);

    /// Like start(), but for a background process: its input stays open, and it has no timeout unless the job
    /// sets one. The session keeps the Call alive until the process ends.
    std::shared_ptr<Call> spawn(Job job);

    // The file functions take any path that the cell can see, from its working folder, and throw FileError.
    // Reading a file larger than `max_bytes` fails with EFBIG.
    [[nodiscard]] std::string read_file(const std::string& path, ByteSize max_bytes = bounds::input);
    void write_file(const std::string& path, std::string bytes);
    [[nodiscard]] std::vector<FileInfo> list_files(const std::string& path = ".");
    void remove(const std::string& path, Recursive recursive = Recursive::no);

    /// Forwards `host_port` on the host's loopback to `port` in the cell, and returns the host's port. If
    /// `host_port` is 0, a free one is chosen. Only this process's user can connect.
    std::uint16_t forward(std::uint16_t port, std::uint16_t host_port = 0);

    /// Narrows network access: requests must now also match `allow`, and open connections that do not are
    /// closed. An empty list turns the network off. Access can never be widened.
    void tighten(const std::vector<NetworkRule>& allow);

    /// The same, but only until the next call of this, which replaces `allow`. With nothing, the policy and
    /// the tightenings apply alone.
    void restrict_network(const std::optional<std::vector<NetworkRule>>& allow);

    /// Returns how the overlay differs from the host's folder. Also works after the session ends by itself.
    [[nodiscard]] Changes changes();

    /// Saves the cell's own files, the shell's state and the interpreter. It waits for a Python step to end.
    [[nodiscard]] Checkpoint checkpoint();
    /// Puts those back, and ends the processes that have begun since. It never touches a folder of `write`.
    /// This and all other checkpoints stay usable.
    void rollback(const Checkpoint& checkpoint);

    /// A new session with the same options, files, shell state and Python variables, and no processes. Of a
    /// session with an overlay that has ended by itself, it has only the overlay's files.
    [[nodiscard]] Session branch();
    /// For a branch, the Python variables that could not be carried over.
    [[nodiscard]] const std::vector<std::string>& variables_lost() const;

    /// Writes /workspace as a tar archive, atomically. By default, refuses if text would be masked.
    void save(const std::filesystem::path& archive, AllowMasked allow_masked = AllowMasked::no);

    /// Unpacks a tar archive over /workspace, all or nothing. Also deletes the files that the saved session
    /// had deleted from its overlay.
    void restore(const std::filesystem::path& archive);

    /// Stores the cell's files as a new image of this name, and returns its digest. It needs
    /// filesystem.writable_root. The image has no input, secret, overlay or folder of `write`.
    std::string snapshot(const std::string& name);

    // These copy a file, or all that is in a folder, with modes, times and links. They need no program in the
    // cell, and replace what is in the way. On the host, no link is followed and no set-id bit is kept.
    // `user` is as Job::user.
    void upload(const std::filesystem::path& from, const std::string& to, const std::string& user = {});
    /// Returns the names that it left out: git's settings, and links that may lead out of `to`.
    std::vector<std::string> download(const std::string& from, const std::filesystem::path& to,
                                      const std::string& user = {});

    /// Destroys the cell. Returns its usage, and the violations of processes that outlived their steps. If
    /// the session had ended by itself, the result also has its files and changes.
    Result close();

    [[nodiscard]] bool is_closed() const;

    // For event loops: forms of the functions above that do not block. They take effect in the order of the
    // calls, and a step that is started later waits for them.
    [[nodiscard]] Pending<std::string> start_read_file(std::string path, ByteSize max_bytes = bounds::input);
    [[nodiscard]] Pending<void> start_write_file(std::string path, std::string bytes);
    [[nodiscard]] Pending<std::vector<FileInfo>> start_list_files(std::string path = ".");
    [[nodiscard]] Pending<void> start_remove(std::string path, Recursive recursive = Recursive::no);
    [[nodiscard]] Pending<void> start_upload(std::filesystem::path from, std::string to,
                                             std::string user = {});
    [[nodiscard]] Pending<std::vector<std::string>> start_download(std::string from, std::filesystem::path to,
                                                                   std::string user = {});
    [[nodiscard]] Pending<void> start_save(std::filesystem::path archive,
                                           AllowMasked allow_masked = AllowMasked::no);
    [[nodiscard]] Pending<void> start_restore(std::filesystem::path archive);
    [[nodiscard]] Pending<std::string> start_snapshot(std::string name);
    [[nodiscard]] Pending<Changes> start_changes();
    [[nodiscard]] Pending<Checkpoint> start_checkpoint();
    [[nodiscard]] Pending<void> start_rollback(Checkpoint checkpoint);
    [[nodiscard]] PendingSession start_branch();
    [[nodiscard]] Pending<Result> start_close();

private:
    friend class PendingSession;
    friend struct detail::BindingAccess;
    friend struct detail::SessionAccess;

    explicit Session(std::shared_ptr<host::SessionImpl> impl);
    [[nodiscard]] host::SessionImpl& impl() const;
    /// As start_branch, but it reads this session on the caller's thread.
    PendingSession prepare_branch();
    /// For Python, which waits for a Pending at once.
    void refuse_in_tool(const char* action) const;
    /// For agentbox serve: the last part of a remote client's restore().
    std::string finish_restore(const std::string& staging);

    std::shared_ptr<host::SessionImpl> impl_;
};

/// Puts sessions on one private network, where each can reach the others by these names. A session may have
/// several names, and may be linked once. Each needs an image, with a user or a writable root.
AGENTBOX_API void link(const std::map<std::string, Session*>& sessions);

/// A session that is being opened, and may be queued under `max_cells` or a tenant's quota. The members work
/// like Call's, and the destructor leaves the queue.
class AGENTBOX_API PendingSession {
public:
    PendingSession(PendingSession&&) noexcept;
    PendingSession& operator=(PendingSession&&) noexcept;
    PendingSession(const PendingSession&) = delete;
    PendingSession& operator=(const PendingSession&) = delete;
    ~PendingSession();

    /// Returns the session, only once, or throws the reason that it could not be opened.
    Session wait();
    bool wait_for(Duration time);
    void cancel();
    void on_progress(std::function<void()> wake);

private:
    friend class Sandbox;
    friend class Session;

    explicit PendingSession(std::shared_ptr<host::SessionOpening> opening);
    [[nodiscard]] host::SessionOpening& opening() const;

    std::shared_ptr<host::SessionOpening> opening_;
};

}  // namespace agentbox
