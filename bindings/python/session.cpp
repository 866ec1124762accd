// Sessions, and the changes to an overlay.

#include "convert.hpp"

namespace agentbox {
namespace {

/// `function` returns a pair: whether the tool failed, and its JSON or error message.
Tool to_tool(py::handle function) {
    return [shared = SharedFunction{function}](std::string_view arguments) {
        const GilHeld acquired;
        auto [has_failed, answer] =
            shared(py::bytes{arguments.data(), arguments.size()}).cast<std::pair<bool, std::string>>();
        if (has_failed) throw RunError{answer};
        return answer;
    };
}

PendingSession start_session(Sandbox& box, const py::dict& fields, const py::dict& tools,
                             const py::object& on_violation) {
    const Job job = to_job(fields);
    SessionOptions options{
        .read = job.read, .overlay = job.overlay, .env = job.env, .user = job.user, .write = job.write};
    detail::set_names(options, detail::names_of(job));
    for (const auto& [name, function] : tools) options.tools[name.cast<std::string>()] = to_tool(function);
    if (!on_violation.is_none()) options.on_violation = to_violation_callback(on_violation);
    const GilReleased released;
    return box.start_session(std::move(options));
}

/// An opaque handle that Python carries from a session to apply().
struct CommonVersions {
    std::shared_ptr<overlay::CommonVersions> versions;
};

template <class Value>
void read_attribute(py::handle from, const char* name, Value& value) {
    value = from.attr(name).cast<Value>();
}

std::optional<Change::Version> to_version(py::handle from) {
    if (from.is_none()) return std::nullopt;
    Change::Version version;
    read_attribute(from, "data", version.data);
    read_attribute(from, "mode", version.mode);
    read_attribute(from, "is_link", version.is_link);
    return version;
}

/// Takes the package's Changes. The folder is left out, since only apply() needs it.
Changes to_changes(py::handle from) {
    Changes changes;
    for (const auto file : from.attr("files")) {
        changes.files.push_back({file.attr("path").cast<std::string>(), to_version(file.attr("before")),
                                 to_version(file.attr("after")), file.attr("conflict").cast<bool>(),
                                 file.attr("_stamp").cast<std::string>()});
    }
    read_attribute(from, "folders_added", changes.folders_added);
    read_attribute(from, "folders_deleted", changes.folders_deleted);
    read_attribute(from, "omitted", changes.omitted);
    read_attribute(from, "folder_modes", changes.folder_modes);
    read_attribute(from, "file_times", changes.file_times);
    return changes;
}

}  // namespace

py::tuple to_tuple(const Changes& changes) {
    const auto version = [](const std::optional<Change::Version>& each) -> py::object {
        if (!each) return py::none{};
        return py::make_tuple(each->data ? py::object{py::bytes{*each->data}} : py::none{}, each->mode,
                              each->is_link);
    };
    py::list files;
    for (const auto& [path, before, after, conflict, stamp] : changes.files)
        files.append(py::make_tuple(path, version(before), version(after), conflict, stamp));
    return py::make_tuple(
        py::bytes{changes.folder.native()}, files, changes.folders_added, changes.folders_deleted,
        changes.omitted, changes.folder_modes, changes.file_times,
        changes.common_versions ? py::cast(CommonVersions{changes.common_versions}) : py::none{});
}

void bind_sessions(py::module_& module) {
    using Text = const std::string&;
    const py::call_guard<GilReleased> released;
    module.def("start_session", start_session);
    py::class_<PendingSession, py::smart_holder>(module, "PendingSession")
        .def("poll", [](PendingSession& pending) { return pending.wait_for(Duration::zero()); })
        .def("wake", wake_on_progress<PendingSession>)
        .def("cancel", &PendingSession::cancel)
        .def("session", &PendingSession::wait, released);
    const py::class_<CommonVersions> common_versions{module, "CommonVersions"};
    py::class_<Session>(module, "Session")
        .def("start", start_job<Session>)
        .def("read_file",
             [](Session& session, Text path, std::uint64_t most) {
                 return py::bytes{without_gil([&] { return session.read_file(path, {most}); })};
             })
        .def("write_file", &Session::write_file, released)
        .def("list_files",
             [](Session& session, Text path) {
                 py::list rows;
                 for (const auto& [name, type, mode, size, modified] :
                      without_gil([&] { return session.list_files(path); })) {
                     rows.append(
                         py::make_tuple(py::bytes{name}, static_cast<int>(type), mode, size,
                                        std::chrono::duration<double>{modified.time_since_epoch()}.count()));
                 }
                 return rows;
             })
        .def("spawn", [](Session& session, const py::dict& job) { return session.spawn(to_job(job)); })
        .def(
            "remove",
            [](Session& session, Text path, bool all) {
                session.remove(path, all ? Recursive::yes : Recursive::no);
            },
            released)
        .def(
            "tighten",
            [](Session& session, Text policy) { session.tighten(Policy::from_json(policy).network.allow); },
            released)
        .def(
            "restrict_network",
            [](Session& session, Text policy, bool lifts) {
                session.restrict_network(lifts ? std::nullopt
                                               : std::optional{Policy::from_json(policy).network.allow});
            },
            released)
        .def("forward", &Session::forward, released)
        .def("changes",
             [](Session& session) { return to_tuple(without_gil([&] { return session.changes(); })); })
        .def("start_branch", &Session::start_branch, released)
        .def(
            "save",
            [](Session& session, Text archive, bool allow_masked) {
                session.save(archive, allow_masked ? AllowMasked::yes : AllowMasked::no);
            },
            released)
        .def(
            "restore", [](Session& session, Text archive) { session.restore(archive); }, released)
        .def("snapshot", &Session::snapshot, released)
        .def(
            "upload", [](Session& session, Text from, Text to, Text user) { session.upload(from, to, user); },
            released)
        .def("download",
             [](Session& session, Text from, Text to, Text user) {
                 py::list names;
                 for (const auto& name : without_gil([&] { return session.download(from, to, user); }))
                     names.append(py::bytes{name});
                 return names;
             })
        .def("finish_restore",
             [](Session& session, Text staging) {
                 return py::bytes{
                     without_gil([&] { return detail::BindingAccess::finish_restore(session, staging); })};
             })
        .def("close",
             [](Session& session) { return to_python(without_gil([&] { return session.close(); })); })
        .def("is_closed", &Session::is_closed);

    module.def(
        "link", [](const std::map<std::string, Session*>& sessions) { agentbox::link(sessions); }, released);
    module.def("diff", [](py::handle from) {
        return py::bytes{without_gil([changes = to_changes(from)] { return changes.diff(); })};
    });
    module.def("save_diff", [](py::handle from, Text file) {
        without_gil([&, changes = to_changes(from)] { changes.save_diff(file); });
    });
    module.def("apply", [](py::handle from, Text folder, const CommonVersions* common, bool git_settings,
                           const std::vector<std::string>& leave) {
        Changes changes = to_changes(from);
        changes.folder = folder;
        if (common != nullptr) changes.common_versions = common->versions;
        return without_gil([&] { return changes.apply({git_settings, leave}); });
    });
}

}  // namespace agentbox
