// Whole trees of files that enter or leave a session: uploads, downloads and snapshots.

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/trees/packer.hpp"
#include "base/trees/unpacker.hpp"
#include "features/images/snapshot.hpp"
#include "features/overlay/unsafe_files.hpp"
#include "host/planning/planner.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox {
namespace host {
namespace {

constexpr auto longest_transfer = std::chrono::hours{6};

/// Stands for a step that has ended early, whose result says why.
struct StepHasEnded {};

/// Writes a download. A file's entry has no path, so it is given its name here.
class DownloadSink final : public trees::Sink {
public:
    DownloadSink(std::filesystem::path to, std::uint64_t room) : to_{std::move(to)}, room_{room} {}

    void add(const trees::Entry& given) override {
        trees::Entry entry = given;
        const bool is_whole = entry.path.empty();
        if (is_whole && !to_.has_filename())
            throw PolicyError{"download: give a file its whole path on the host"};
        if (is_whole) entry.path = to_.filename();
        if (!unpacker_) open(is_whole ? to_.parent_path() : to_);
        unpacker_->end_file();  // The checks below look at what has arrived.
        take_room(1024);
        const bool is_link =
            entry.kind == trees::Entry::Kind::link || entry.kind == trees::Entry::Kind::hard_link;
        is_skipping_ = !is_whole && entry.kind != trees::Entry::Kind::folder &&
                       overlay::would_git_obey(top_.get(), entry.path, is_link);
        // A second name for a link could be at a depth from which it leads out.
        if (entry.kind == trees::Entry::Kind::hard_link) {
            const auto first = sys::try_status(entry.target, top_.get());
            is_skipping_ =
                is_skipping_ || !first || !S_ISREG(first->st_mode) || !files_.contains(entry.target);
        }
        if (entry.kind == trees::Entry::Kind::link && overlay::may_lead_out(entry.path, entry.target))
            is_skipping_ = true;
        if (is_skipping_) return skipped.push_back(entry.path);
        if (entry.kind == trees::Entry::Kind::file) files_.insert(entry.path);
        unpacker_->add(entry);
    }
    void begin_extent(trees::Extent extent) override {
        take_room(extent.size);
        if (!is_skipping_) unpacker_->begin_extent(extent);
    }
    void add_bytes(std::string_view bytes) override {
        if (!is_skipping_) unpacker_->add_bytes(bytes);
    }
    void finish() override {}

    /// The last file arrives only now, once it is known not to have been masked.
    void commit() {
        if (!unpacker_) open(to_);
        unpacker_->finish();
    }

    std::vector<std::string> skipped;

private:
    void open(const std::filesystem::path& folder) {
        sys::make_folders(folder);
        top_ = sys::open_path(folder, O_PATH | O_DIRECTORY);
        unpacker_ = std::make_unique<trees::Unpacker>(top_.get(), trees::Unpacker::Destination::host);
    }
    void take_room(std::uint64_t bytes) {
        if (bytes > room_) sys::throw_failure(EFBIG, "download more than the cell can hold");
        room_ -= bytes;
    }

    std::filesystem::path to_;
    std::uint64_t room_;
    sys::Fd top_;
    std::unique_ptr<trees::Unpacker> unpacker_;
    std::set<std::string> files_;
    bool is_skipping_ = false;
};

}  // namespace

const Planner& SessionImpl::local_planner(std::string_view action) const {
    if (const Planner* planner = state_->planner()) return *planner;
    throw PolicyError{sys::format(R"({}: isolation = "remote" does not have this)", action)};
}

bool SessionImpl::has_image_root() const {
    return state_->planner() != nullptr && state_->planner()->plan().cell.image_root;
}

void SessionImpl::read_tree(FileOperation operation, std::vector<std::string> arguments,
                            const trees::Output& output, const std::string& user) {
    const auto path = arguments.front();
    const Result result = run_step(
        {.argv = std::move(arguments), .timeout = longest_transfer, .on_stdout = output, .user = user},
        operation, name_of(operation.action));
    if (result.outcome == Outcome::cancelled) state_->throw_if_closed();
    if (!result.ok()) throw_file_error(operation.action, path, result);
    if (result.output_masked)
        throw PolicyError{
            sys::format("{}: a file holds a secret or matches a data-loss rule; remove it first",
                        name_of(operation.action))};
}

void SessionImpl::write_tree(protocol::Action action, const std::string& path,
                             const std::function<void(const trees::Output&)>& produce,
                             const std::string& user) {
    Call call =
        submit(prepare({.argv = {path}, .timeout = longest_transfer, .keep_input_open = true, .user = user},
                       FileOperation{action, kibibytes(4)}, RecordLabel{name_of(action)}))
            .call;
    try {
        produce([&call](std::string_view bytes) {
            if (!call.write(bytes)) throw StepHasEnded{};
        });
        call.close_input();
    } catch (const StepHasEnded&) {  // NOLINT(bugprone-empty-catch)
    }
    const Result result = call.wait();
    if (result.outcome == Outcome::cancelled) state_->throw_if_closed();
    if (!result.ok()) throw_file_error(action, path, result);
}

}  // namespace host

std::string Session::snapshot(const std::string& name) {
    const host::Planner& planner = impl().local_planner("snapshot");
    if (!planner.plan().cell.has_writable_root())
        throw PolicyError{
            "snapshot: it needs filesystem.image and filesystem.writable_root; use save for the workspace"};
    return sys::as_host_error([&] {
        return images::store_snapshot(
            planner.policy(), planner.runtimes().digest, name, [&](const trees::Output& output) {
                impl().read_tree({protocol::Action::pack_changes, kibibytes(4)}, {"/"}, output);
            });
    });
}

void Session::upload(const std::filesystem::path& from, const std::string& to, const std::string& user) try {
    const host::Planner& planner = impl().local_planner("upload");
    const std::string source = sys::at_place("upload", [&] {
        auto real = sys::resolve_existing(from);
        planner.inputs().check_may_be_shown({from, "/"}, real);
        return real;
    });
    const bool is_folder = std::filesystem::is_directory(source);
    const protocol::HidePatterns hiding{planner.plan().hide};
    const auto choose = [&](trees::Entry& entry) {
        entry.user = entry.group = 0;  // They apply only if root writes them.
        return is_folder && hiding.covers(entry.path) ? trees::Packer::Choice::leave
                                                      : trees::Packer::Choice::take;
    };
    if (!is_folder && (to.empty() || to.ends_with('/')))
        throw PolicyError{"upload: give a file its whole path in the cell"};
    impl().write_tree(
        protocol::Action::unpack_tree, is_folder ? to : sys::parent_of(to),
        [&](const trees::Output& output) {
            trees::Encoder encoder{output};
            trees::Packer packer{encoder, {.choose = choose}};
            is_folder ? packer.add_contents(sys::open_path(source, O_RDONLY).get(), "")
                      : packer.add(AT_FDCWD, source, sys::name_of(to));
            encoder.finish();
        },
        user);
} catch (const std::system_error& error) {
    throw FileError{error.code().value(), sys::format("upload: {}", error.what())};
}

std::vector<std::string> Session::download(const std::string& from, const std::filesystem::path& to,
                                           const std::string& user) try {
    const Policy& policy = impl().local_planner("download").policy();
    const auto room = policy.limits.disk.value_or(gibibytes(1024)).bytes + policy.filesystem.image_size.bytes;
    host::DownloadSink sink{std::filesystem::absolute(to), room};
    trees::Decoder decoder{sink};
    impl().read_tree(
        {protocol::Action::pack_tree, kibibytes(4)}, {from},
        [&](std::string_view bytes) { decoder.accept(bytes); }, user);
    if (!decoder.has_ended()) throw protocol::ProtocolError{"a tree that is cut short"};
    sink.commit();
    return std::move(sink.skipped);
} catch (const std::system_error& error) {
    throw FileError{error.code().value(), sys::format("download: {}", error.what())};
} catch (const protocol::ProtocolError& error) {
    throw HostError{sys::format("download: the cell sent {}", error.what())};
}

}  // namespace agentbox
