// Sessions.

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
    return detail::BindingAccess::prepare_session(box, std::move(options));
}

template <class Value>
void bind_pending(py::module_& module, const char* name) {
    py::class_<Pending<Value>>(module, name)
        .def("poll", [](Pending<Value>& pending) { return pending.wait_for(Duration::zero()); })
        .def("wake", wake_on_progress<Pending<Value>>)
        .def("cancel", [](Pending<Value>&) {})  // Stopping halfway would leave the session in neither state.
        .def("value", &Pending<Value>::wait);
}

}  // namespace

void bind_sessions(py::module_& module) {
    using Text = const std::string&;
    const py::call_guard<GilReleased> released;
    module.def("start_session", start_session);
    py::class_<PendingSession, py::smart_holder>(module, "PendingSession")
        .def("poll", [](PendingSession& pending) { return pending.wait_for(Duration::zero()); })
        .def("wake", wake_on_progress<PendingSession>)
        .def("cancel", &PendingSession::cancel)
        .def("session", &PendingSession::wait, released);
    const py::class_<Checkpoint> checkpoint{module, "Checkpoint"};
    bind_pending<Checkpoint>(module, "PendingCheckpoint");
    bind_pending<void>(module, "PendingRollback");
    py::class_<Session>(module, "Session")
        .def("start", start_job<Session>)
        .def("start_shell",
             [](Session& session, const py::dict& fields, bool may_wait) {
                 Job job = to_job(fields);
                 return starting(may_wait, [&] { return session.start_shell(std::move(job)); });
             })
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
        .def("start_branch", &detail::BindingAccess::prepare_branch, released)
        .def("variables_lost", &Session::variables_lost)
        .def("start_checkpoint", &detail::BindingAccess::start_checkpoint)
        .def("start_rollback", &detail::BindingAccess::start_rollback)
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
}

}  // namespace agentbox
