// The C API for JavaScript. None of these functions waits. src/native.ts declares them.

#include <algorithm>
#include <utility>

#include "arguments.hpp"

namespace agentbox::node {
namespace {

using Call = const Napi::CallbackInfo&;

Napi::Value to_js(Napi::Env env, agentbox_operation* operation) {
    return Napi::Value::From(env, Environment::of(env).watch(operation));
}

Napi::Value to_js(Napi::Env env, agentbox_error* error) {
    Environment::of(env).check(error);
    return env.Undefined();
}

/// A value that stays the library's.
Napi::Value to_js(Napi::Env env, const agentbox_value* value) {
    return Napi::String::New(env, agentbox_value_json(value));
}

template <class Plain>
Napi::Value to_js(Napi::Env env, Plain plain) {
    return Napi::Value::From(env, plain);
}

/// Calls a C function with JavaScript's arguments, and then with `more`.
template <std::size_t count, class Returned, class... Parameters, class... More>
Returned call_with(Returned (*function)(Parameters...), Call call, More... more) {
    return [&]<std::size_t... index>(std::index_sequence<index...> /*all*/) {
        return function(
            Argument<std::tuple_element_t<index, std::tuple<Parameters...>>>{call[index]}.get()..., more...);
    }(std::make_index_sequence<count>{});
}

template <class Returned, class... Parameters>
constexpr std::size_t parameter_count(Returned (* /*function*/)(Parameters...)) {
    return sizeof...(Parameters);
}

template <auto function>
Napi::Value as_it_is(Call call) {
    return to_js(call.Env(), call_with<parameter_count(function)>(function, call));
}

/// For a function whose last parameter receives a value.
template <auto function>
Napi::Value giving_a_value(Call call) {
    agentbox_value* value = nullptr;
    Environment::of(call.Env()).check(call_with<parameter_count(function) - 1>(function, call, &value));
    return HeldValue::wrap(call.Env(), value);
}

template <auto table, auto finish>
Napi::Value finishing_a_handle(Call call) {
    auto& environment = Environment::of(call.Env());
    const Id id = id_of(call[0]);
    (environment.*table).add(id, environment.finish(id, finish));
    return call[0];
}

template <auto table>
void freeing(Call call) {
    (Environment::of(call.Env()).*table).free(id_of(call[0]));
}

/// Returns the kind of the next event, or if it has bytes or JSON, a pair of the two.
Napi::Value next_event(Call call) {
    agentbox_value* value = nullptr;
    const auto kind = to_js(call.Env(), agentbox_next(argument<agentbox_operation*>(call[0]), 0, &value));
    if (value == nullptr) return kind;
    const std::unique_ptr<agentbox_value, void (*)(agentbox_value*)> owner{value, agentbox_value_free};
    std::size_t size = 0;
    const char* bytes = agentbox_value_bytes(value, "", &size);
    auto event = Napi::Array::New(call.Env(), 2);
    event.Set(0U, kind);
    if (bytes != nullptr) {
        event.Set(1U, Napi::Buffer<char>::Copy(call.Env(), bytes, size));
    } else {
        event.Set(1U, agentbox_value_json(value));
    }
    return event;
}

/// Fills a Uint8Array from the bytes at a path of a value, from an offset on.
void copy_bytes(Call call) {
    std::size_t size = 0;
    const char* bytes =
        agentbox_value_bytes(argument<const agentbox_value*>(call[0]), text_of(call[1]).c_str(), &size);
    const auto offset = argument<std::size_t>(call[2]);
    auto target = call[3].As<Napi::Uint8Array>();
    if (bytes == nullptr || offset > size || target.ByteLength() > size - offset)
        throw Napi::RangeError::New(call.Env(), "the value has no such bytes");
    std::copy_n(bytes + offset, target.ByteLength(), target.Data());
}

/// Returns a result's output as text, or undefined unless it is ok and of at most the given size in all.
Napi::Value stdout_if_ok_and_small(Call call) {
    const auto* result = argument<const agentbox_value*>(call[0]);
    if (agentbox_value_size(result) > argument<std::size_t>(call[1])) return call.Env().Undefined();
    if (auto* failure = agentbox_result_check(result)) {
        agentbox_error_free(failure);
        return call.Env().Undefined();
    }
    std::size_t size = 0;
    const char* bytes = agentbox_value_bytes(result, "stdout", &size);
    return Napi::String::New(call.Env(), bytes, size);
}

Napi::Value write_input(Call call) {
    const Bytes bytes{call[1]};
    std::size_t written = 0;
    Environment::of(call.Env())
        .check(call_with<1>(agentbox_write, call, bytes.view().data(), bytes.view().size(), &written));
    return to_js(call.Env(), written);
}

Napi::Value write_file(Call call) {
    const Bytes bytes{call[2]};
    return to_js(call.Env(),
                 call_with<2>(agentbox_session_write_file, call, bytes.view().data(), bytes.view().size()));
}

Napi::Value new_map(Call call) {
    auto& environment = Environment::of(call.Env());
    agentbox_map* map = nullptr;
    environment.check(call_with<2>(agentbox_map_new, call, &map));
    const Id id = environment.new_id();
    environment.maps.add(id, map);
    return to_js(call.Env(), id);
}

/// Takes the reply, its text, and whether that is the message of a failure.
void send_reply(Call call) {
    const auto text = call[1].As<Napi::String>().Utf8Value();
    const bool has_failed = call[2].ToBoolean();
    auto* reply = Environment::of(call.Env()).replies.take(id_of(call[0]));
    has_failed ? agentbox_reply_fail(reply, text.c_str())
               : agentbox_reply_send(reply, text.data(), text.size());
}

Napi::Object define_functions(Napi::Env env, Napi::Object exports) {
    const auto define = [&](const char* name, auto* function) {
        exports.Set(name, Napi::Function::New(env, function, name));
    };
    define(
        "setUp", +[](Call call) {
            const auto function = [&](std::size_t index) {
                return Napi::Persistent(call[index].As<Napi::Function>());
            };
            call.Env().SetInstanceData(new Environment{call.Env(), {function(0), function(1), function(2)}});
        });
    define("keepAlive", +[](Call call) { Environment::of(call.Env()).keep_alive(call[0].ToBoolean()); });
    define("deliverNews", +[](Call call) { Environment::of(call.Env()).deliver_news(); });
    define("reply", send_reply);
    define("version", as_it_is<agentbox_version>);

    define("json", +[](Call call) { return to_js(call.Env(), argument<const agentbox_value*>(call[0])); });
    define("copyBytes", copy_bytes);
    define("release", +[](Call call) { HeldValue::of(call[0]).release(call.Env()); });

    define("next", next_event);
    define("cancel", +[](Call call) { agentbox_cancel(argument<agentbox_operation*>(call[0])); });
    define(
        "finish", +[](Call call) {
            return HeldValue::wrap(call.Env(),
                                   Environment::of(call.Env()).finish(id_of(call[0]), agentbox_finish));
        });
    define("finishSandbox", finishing_a_handle<&Environment::sandboxes, agentbox_finish_sandbox>);
    define("finishSession", finishing_a_handle<&Environment::sessions, agentbox_finish_session>);
    define("write", write_input);
    define("closeInput", as_it_is<agentbox_close_input>);
    define("signal", as_it_is<agentbox_signal>);
    define("resize", as_it_is<agentbox_resize>);

    define("policyFromJson", giving_a_value<agentbox_policy_from_json>);
    define("policyLoad", as_it_is<agentbox_policy_load>);
    define("open", as_it_is<agentbox_open>);
    define("run", as_it_is<agentbox_run>);
    define("grade", as_it_is<agentbox_grade>);
    define("registerTool", as_it_is<agentbox_register_tool>);
    define("close", as_it_is<agentbox_close>);
    define("sandboxFree", freeing<&Environment::sandboxes>);
    define("mapNew", new_map);
    define("mapParallel", as_it_is<agentbox_map_parallel>);
    define("mapRun", as_it_is<agentbox_map_run>);
    define("mapFree", freeing<&Environment::maps>);

    define("stdoutIfOkAndSmall", stdout_if_ok_and_small);
    define("resultCheck", as_it_is<agentbox_result_check>);
    define("resultForModel", giving_a_value<agentbox_result_for_model>);
    define("resultSaveFiles", as_it_is<agentbox_result_save_files>);
    define("changesDiff", as_it_is<agentbox_changes_diff>);
    define("changesApply", as_it_is<agentbox_changes_apply>);

    define("sessionOpen", as_it_is<agentbox_session_open>);
    define("sessionBranch", as_it_is<agentbox_session_branch>);
    define("sessionRun", as_it_is<agentbox_session_run>);
    define("sessionShell", as_it_is<agentbox_session_shell>);
    define("sessionSpawn", as_it_is<agentbox_session_spawn>);
    define("sessionReadFile", as_it_is<agentbox_session_read_file>);
    define("sessionWriteFile", write_file);
    define("sessionListFiles", as_it_is<agentbox_session_list_files>);
    define("sessionRemove", as_it_is<agentbox_session_remove>);
    define("sessionUpload", as_it_is<agentbox_session_upload>);
    define("sessionDownload", as_it_is<agentbox_session_download>);
    define("sessionSave", as_it_is<agentbox_session_save>);
    define("sessionRestore", as_it_is<agentbox_session_restore>);
    define("sessionSnapshot", as_it_is<agentbox_session_snapshot>);
    define("sessionChanges", as_it_is<agentbox_session_changes>);
    define("sessionCheckpoint", as_it_is<agentbox_session_checkpoint>);
    define("sessionRollback", as_it_is<agentbox_session_rollback>);
    define("sessionForward", as_it_is<agentbox_session_forward>);
    define("sessionTighten", as_it_is<agentbox_session_tighten>);
    define("sessionVariablesLost", as_it_is<agentbox_session_variables_lost>);
    define("sessionIsClosed", as_it_is<agentbox_session_is_closed>);
    define("sessionClose", as_it_is<agentbox_session_close>);
    define("sessionFree", freeing<&Environment::sessions>);
    return exports;
}

}  // namespace
}  // namespace agentbox::node

NAPI_MODULE_INIT() {
    return Napi::RegisterModule(env, exports, agentbox::node::define_functions);
}
