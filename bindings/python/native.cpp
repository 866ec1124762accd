// agentbox._native: the C++ interface in plain values. Nothing here waits for a call. Python does that on a
// Waker's descriptor, which frees the GIL and lets Ctrl-C and asyncio work as they do for any other read.

#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <system_error>

#include "convert.hpp"

namespace agentbox {
namespace {

void translate(std::exception_ptr thrown) {
    const auto raise = [](const char* name, const std::exception& error) {
        PyErr_SetObject(py::module_::import("agentbox.errors").attr(name).ptr(), text(error.what()).ptr());
    };
    try {
        std::rethrow_exception(std::move(thrown));
    } catch (const FileError& error) {
        const py::object made = py::module_::import("agentbox.errors")
                                    .attr("file_error")(error.error_number(), text(error.what()));
        PyErr_SetObject(py::type::handle_of(made).ptr(), made.ptr());
    } catch (const PolicyError& error) {
        raise("PolicyError", error);
    } catch (const RunError& error) {
        raise("RunError", error);
    } catch (const HostError& error) {
        raise("HostError", error);
    }
}

OutputCallback to_callback(py::handle callable) {
    return [function = Shared{callable}](std::string_view bytes) {
        const GilHeld held;
        function(py::bytes{bytes.data(), bytes.size()});
    };
}

Duration to_duration(const std::string& place, const std::string& text) {
    try {
        return text == "none" ? bounds::time : parse_duration(text);
    } catch (const PolicyError& error) {
        throw PolicyError{place + ": " + error.what()};
    }
}

/// None for most results.
py::object rarer_fields_of(const Result& result) {
    if (!result.changes && !result.value && !result.error && result.displays.empty() && !result.state_lost &&
        !result.truncated && result.requests.empty() && !result.scan && result.files.empty() &&
        result.folders.empty() && !result.output_masked)
        return py::none{};
    py::list displays;
    for (const auto& display : result.displays) {
        py::dict forms;
        for (const auto& [type, bytes] : display) forms[text(type)] = py::bytes{bytes};
        displays.append(forms);
    }
    py::list requests;
    for (const auto& each : result.requests)
        requests.append(py::make_tuple(each.protocol, each.host, each.port, each.method, each.path,
                                       each.allowed, each.status, each.reason, each.secrets, each.bytes_sent,
                                       each.bytes_received, each.seconds));
    const auto& error = result.error;
    return py::make_tuple(
        result.changes ? py::object{fields_of(*result.changes)} : py::none{}, result.value,
        error ? py::object{py::make_tuple(error->name, error->message, error->traceback)} : py::none{},
        displays, result.state_lost, py::bytes{result.out_tail}, py::bytes{result.err_tail},
        result.requests_omitted, requests, result.scan ? result.scan->to_json() : "", result.file_modes,
        result.folders, result.files_masked, result.output_masked);
}

void bind_policies(py::module_& module) {
    module.def("load_policy", [](const std::string& file) { return Policy::load(file).to_json(); });
    module.def("parse_policy", [](std::string_view toml) { return Policy::from_toml(toml).to_json(); });
    module.def("complete_policy", [](std::string_view json) { return Policy::from_json(json).to_json(); });
    module.def("intersect", [](std::string_view ceiling, std::string_view wanted) {
        const auto [policy, withheld] = intersect(Policy::from_json(ceiling), Policy::from_json(wanted));
        return std::pair{policy.to_json(), withheld};
    });
    module.def("policy_to_toml", [](std::string_view json) { return Policy::from_json(json).to_toml(); });
}

/// Enough of a Result to say how it ended.
using Ending = std::tuple<int, std::optional<int>, std::optional<int>, std::optional<int>>;

Result from_ending(const Ending& ending, std::string err = {}) {
    const auto& [outcome, exit_code, signal, start_errno] = ending;
    return {static_cast<Outcome>(outcome), exit_code, signal, start_errno, {}, std::move(err)};
}

void bind_results(py::module_& module) {
    module.def("summary", [](const Ending& ending) { return from_ending(ending).summary(); });
    module.def("exit_status", [](const Ending& ending) { return from_ending(ending).exit_status(); });
    module.def("check",
               [](const Ending& ending, std::string err) { from_ending(ending, std::move(err)).check(); });
    using Names = std::vector<std::string>;
    using Modes = std::map<std::string, std::uint32_t>;
    using Withheld = std::tuple<std::map<std::string, std::string>, Names, bool>;
    using Refusal = std::tuple<int, std::string, int, std::string>;
    module.def("for_model", [](const Ending& ending, std::string out, std::string err,
                               const std::vector<Refusal>& refusals, std::optional<std::string> value,
                               const std::optional<std::string>& traceback, std::vector<Display> displays,
                               bool state_lost, const std::pair<std::string, std::string>& tails,
                               Withheld withheld, std::size_t most) {
        Result result = from_ending(ending, std::move(err));
        result.out = std::move(out);
        for (const auto& [kind, target, severity, hint] : refusals)
            result.violations.push_back(
                {static_cast<Violation::Kind>(kind), target, static_cast<Severity>(severity), 1, hint});
        result.value = std::move(value);
        if (traceback) result.error = CodeError{.traceback = *traceback};
        result.displays = std::move(displays);
        result.state_lost = state_lost;
        std::tie(result.out_tail, result.err_tail) = tails;
        std::tie(result.files_omitted, result.files_masked, result.output_masked) = std::move(withheld);
        return text(result.for_model(most));
    });
    module.def(
        "save_files",
        [](Files files, Modes modes, Modes folders, Names masked, const std::string& folder, bool overwrite) {
            Result{.files = std::move(files),
                   .file_modes = std::move(modes),
                   .folders = std::move(folders),
                   .files_masked = std::move(masked)}
                .save_files(folder, overwrite ? Overwrite::yes : Overwrite::no);
        },
        py::call_guard<GilReleased>());
}

void bind_calls(py::module_& module) {
    py::class_<Waker, std::shared_ptr<Waker>>(module, "Waker")
        .def(py::init())
        .def("fileno", &Waker::fileno)
        .def("take", &Waker::take);

    py::class_<Call, py::smart_holder>(module, "Call")
        .def("poll", [](Call& call) { return call.wait_for(Duration::zero()); })
        .def(
            "poll_without_gil", [](Call& call) { return call.wait_for(Duration::zero()); },
            py::call_guard<GilReleased>())
        .def(
            "result",
            [](Call& call, bool may_wait) {
                return to_tuple(starting(may_wait, [&] { return call.wait(); }));
            },
            py::arg("may_wait") = false)
        .def("cancel", &Call::cancel)
        .def(
            "write", [](Call& call, const std::string& bytes) { return call.write(bytes); },
            py::call_guard<GilReleased>())
        .def("can_write", &Call::can_write)
        .def("close_input", &Call::close_input)
        .def("signal", &Call::signal)
        .def("resize",
             [](Call& call, std::uint16_t rows, std::uint16_t columns) { call.resize({rows, columns}); })
        .def("wake", wake_on_progress<Call>);

    py::class_<Results>(module, "Results")
        .def("next_call",
             [](Results& results, bool may_wait) {
                 return starting(may_wait, [&] { return results.next_call(); });
             })
        .def("look_ahead", [](Results& results, bool may_wait) {
            return std::chrono::duration<double>{starting(may_wait, [&] { return results.look_ahead(); })}
                .count();
        });
}

std::map<std::string, SecretCallback> to_secret_callbacks(const py::dict& functions) {
    std::map<std::string, SecretCallback> callbacks;
    for (const auto& [name, function] : functions) {
        callbacks[name.cast<std::string>()] = [shared = Shared{function}](const SecretRequest& request) {
            const GilHeld acquired;
            const auto ttl = request.ttl ? std::optional{std::chrono::duration<double>{*request.ttl}.count()}
                                         : std::nullopt;
            return shared(request.name, ttl, text(request.agent), text(request.tenant), text(request.task))
                .cast<std::string>();
        };
    }
    return callbacks;
}

ReviewCallback to_review_callback(const py::object& function) {
    if (function.is_none()) return nullptr;
    return [shared = Shared{function}](const Job& job, const ScanReport& report) {
        const GilHeld acquired;
        py::list argv;
        for (const auto& argument : job.argv) argv.append(text(argument));
        return shared(report.to_json(), text(job.source), argv, text(job.language), job.agent,
                      job.agent_version, job.tenant, job.task, job.tool)
            .cast<bool>();
    };
}

std::pair<Sandbox, std::vector<std::string>> open_sandbox(
    const std::string& policy, std::vector<std::string> preload, const std::string& python,
    std::optional<std::size_t> spare_cells, std::size_t max_cells, const AuditLogFields& audit_log,
    const std::array<std::string, 3>& webhook, const std::string& syslog, const py::dict& secrets,
    const py::object& review) {
    auto callbacks = to_secret_callbacks(secrets);
    auto reviewer = to_review_callback(review);
    const GilReleased released;
    std::vector<std::string> warnings;
    const auto note = [&](std::string_view warning) { warnings.emplace_back(warning); };
    Sandbox box{Policy::from_json(policy),
                {std::move(preload),
                 python,
                 spare_cells,
                 max_cells,
                 note,
                 nullptr,
                 to_audit_log(audit_log),
                 {webhook[0], webhook[1], webhook[2]},
                 syslog,
                 false,
                 std::move(callbacks),
                 std::move(reviewer)}};
    return {std::move(box), std::move(warnings)};
}

void bind_sandbox(py::module_& module) {
    py::class_<Sandbox>(module, "Sandbox")
        .def("start", start_job<Sandbox>)
        .def("map",
             [](Sandbox& box, const py::function& next, std::optional<std::size_t> parallel) {
                 const auto next_job = [function = Shared{next}]() -> std::optional<Job> {
                     const GilHeld acquired;
                     const py::object fields = function();
                     return fields.is_none() ? std::nullopt : std::optional{to_job(fields)};
                 };
                 return box.map(next_job, {.parallel = parallel});
             })
        .def("register_tool",
             [](Sandbox& box, const std::string& manifest) {
                 return box.register_tool(Manifest::from_json(manifest));
             })
        .def("unregister_tool", &Sandbox::unregister_tool)
        .def("close", &Sandbox::close, py::call_guard<GilReleased>());
    module.def(
        "doctor",
        [](const std::string& policy, const std::string& python) {
            const auto diagnosis = doctor(Policy::from_json(policy), {.python = python});
            return std::pair{diagnosis.to_json(), diagnosis.to_text()};
        },
        py::call_guard<GilReleased>());
    module.def("open_sandbox", open_sandbox);
}

}  // namespace

Waker::Waker() : fd_{::eventfd(0, EFD_CLOEXEC)} {
    if (fd_ < 0) throw HostError{"cannot make an eventfd: " + std::generic_category().message(errno)};
}

void Waker::post(std::size_t token) {
    {
        const std::lock_guard lock{mutex_};
        tokens_.push_back(token);
    }
    ::eventfd_write(fd_, 1);
}

std::vector<std::size_t> Waker::take() {
    const std::lock_guard lock{mutex_};
    return std::exchange(tokens_, {});
}

py::str text(std::string_view bytes) {
    return py::reinterpret_steal<py::str>(
        PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

py::tuple fields_of(const Violation& violation) {
    const auto& [kind, target, severity, count, hint] = violation;
    return py::make_tuple(to_string(kind), text(target), to_string(severity), count, hint);
}

/// It has only the fields that were given.
Job to_job(const py::dict& fields) {
    Job job;
    for (const auto& field : fields) {
        const auto name = field.first.cast<std::string>();
        const py::handle value = field.second;
        const auto read = [&]<class Value>(std::string_view wanted, Value& to) {
            if (name == wanted) to = value.cast<Value>();
        };
        read("source", job.source);
        read("language", job.language);
        read("argv", job.argv);
        read("input", job.input);
        read("files", job.files);
        read("env", job.env);
        read("cwd", job.cwd);
        read("expected", job.expected);
        read("agent", job.agent);
        read("tenant", job.tenant);
        read("task", job.task);
        read("agent_version", job.agent_version);
        read("tool", job.tool);
        read("keep_input_open", job.keep_input_open);
        if (name == "overlay") job.overlay = value.cast<std::string>();
        if (name == "terminal") {
            const auto [rows, columns] = value.cast<std::pair<std::uint16_t, std::uint16_t>>();
            job.terminal = {rows, columns};
        }
        if (name == "compare") job.compare = parse_compare(value.cast<std::string>());
        if (name == "timeout") job.timeout = to_duration(name, value.cast<std::string>());
        if (name == "compile_timeout") job.compile_timeout = to_duration(name, value.cast<std::string>());
        if (name == "on_stdout") job.on_stdout = to_callback(value);
        if (name == "on_stderr") job.on_stderr = to_callback(value);
        if (name == "on_violation") {
            job.on_violation = [function = Shared{value}](const Violation& violation) {
                const GilHeld acquired;
                function(fields_of(violation));
            };
        }
        if (name == "read") {
            const auto paths = value.cast<std::vector<std::string>>();
            job.read = {paths.begin(), paths.end()};
        }
    }
    return job;
}

py::tuple to_tuple(Result result) {
    py::dict files;
    for (auto& [name, bytes] : result.files) files[text(name)] = py::bytes{std::exchange(bytes, {})};
    py::list violations;
    for (const auto& violation : result.violations) violations.append(fields_of(violation));
    const auto& [isolation, limits, namespaces, seccomp, landlock, warm, unenforced, observed, proxied,
                 accelerator, image, remote_isolation] = result.enforced;
    const auto& [wall, cpu, memory] = result.usage;
    return py::make_tuple(to_string(result.outcome), result.exit_code, result.signal, result.start_errno,
                          py::bytes{result.out}, py::bytes{result.err}, result.truncated, files,
                          result.files_deleted, result.files_omitted, py::make_tuple(wall, cpu, memory),
                          py::make_tuple(to_string(isolation), limits, namespaces, seccomp, landlock, warm,
                                         unenforced, observed, proxied, accelerator, image, remote_isolation),
                          result.passed, violations, result.call_id, rarer_fields_of(result));
}

}  // namespace agentbox

PYBIND11_MODULE(_native, module) {  // NOLINT
    pybind11::register_local_exception_translator(agentbox::translate);
    module.attr("version") = agentbox::version();
    module.attr("system_log") = agentbox::system_log;
    agentbox::bind_policies(module);
    agentbox::bind_results(module);
    agentbox::bind_calls(module);
    agentbox::bind_sandbox(module);
    agentbox::bind_audit(module);
    agentbox::bind_sessions(module);
    agentbox::bind_platform(module);
    agentbox::bind_preparation(module);
}
