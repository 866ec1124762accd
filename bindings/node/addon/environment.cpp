#include "environment.hpp"

namespace agentbox::node {
namespace {

void on_wake(napi_env env, napi_value /*function*/, void* /*context*/, void* /*data*/) {
    if (env == nullptr) return;  // The loop is ending.
    try {
        Environment::of(env).deliver_news();
    } catch (const Napi::Error& error) {
        error.ThrowAsJavaScriptException();
    }
}

napi_threadsafe_function make_waker(Napi::Env env) {
    napi_threadsafe_function waker = nullptr;
    if (napi_create_threadsafe_function(env, nullptr, nullptr, Napi::String::New(env, "agentbox"), 0, 1,
                                        nullptr, nullptr, nullptr, on_wake, &waker) != napi_ok)
        throw Napi::Error::New(env);
    return waker;
}

void pass_progress(void* context) {
    const auto& sender = *static_cast<const Sender*>(context);
    sender.inbox->add_progress(sender.id);
}

void pass_question(void* context, const agentbox_value* question, agentbox_reply* reply) {
    const auto& sender = *static_cast<const Sender*>(context);
    const char* bytes = agentbox_value_bytes(question, "", nullptr);
    sender.inbox->add_question({sender.id, bytes != nullptr ? bytes : agentbox_value_json(question), reply});
}

void pass_release(void* context) {
    const std::unique_ptr<Sender> sender{static_cast<Sender*>(context)};
    sender->inbox->add_released_handler(sender->id);
}

}  // namespace

Environment::Environment(Napi::Env env, Callbacks callbacks)
    : env_{env},
      callbacks_{std::move(callbacks)},
      wake_{make_waker(env)},
      inbox_{std::make_shared<Inbox>(wake_)} {
    keep_alive(false);
    // Hooks run last first, so this one comes before Node destroys `wake_`.
    napi_add_env_cleanup_hook(env, [](void* self) { static_cast<Environment*>(self)->close(); }, this);
}

void Environment::close() {
    // In this order, nothing that is freed waits for JavaScript or for a program.
    inbox_->close();
    replies.free_all();
    sandboxes.free_all();
    operations.free_all();
    sessions.free_all();
    maps.free_all();
}

void Environment::check(agentbox_error* error) const {
    if (error == nullptr) return;
    const std::unique_ptr<agentbox_error, void (*)(agentbox_error*)> owner{error, agentbox_error_free};
    throw_error(agentbox_error_kind(error), agentbox_error_message(error), agentbox_error_number(error));
}

void Environment::refuse(const std::string& message) const {
    throw_error(AGENTBOX_POLICY_ERROR, message, 0);
}

void Environment::throw_error(int kind, const std::string& message, int number) const {
    throw Napi::Error{
        env_, callbacks_.make_error.Call({Napi::Number::New(env_, kind), Napi::String::New(env_, message),
                                          Napi::Number::New(env_, number)})};
}

void Environment::keep_alive(bool is_needed) const {
    (is_needed ? napi_ref_threadsafe_function : napi_unref_threadsafe_function)(env_, wake_);
}

Id Environment::watch(agentbox_operation* operation) {
    const Id id = new_id();
    operations.add(id, operation);
    check(agentbox_on_progress(operation, pass_progress, &(senders_[id] = {inbox_, id})));
    return id;
}

void Environment::set_handler(agentbox_request* request, const std::string& path,
                              const Napi::Function& function) {
    const Id id = new_id();
    handlers_.emplace(id, Napi::Persistent(function));
    agentbox_request_set_handler(request, path.c_str(), pass_question, new Sender{inbox_, id}, pass_release);
}

void Environment::deliver_news() {
    const auto contents = inbox_->take();
    // First, so that each is answered even if this thread is being terminated.
    std::vector<Id> reply_ids;
    for (const auto& question : contents.questions) {
        reply_ids.push_back(question.reply != nullptr ? new_id() : 0);
        if (question.reply != nullptr) replies.add(reply_ids.back(), question.reply);
    }
    // A handler may come back here, so all of them are found before any is called or released.
    std::vector<Napi::Function> functions;
    functions.reserve(contents.questions.size());
    for (const auto& question : contents.questions)
        functions.push_back(handlers_.at(question.handler).Value());
    for (const Id handler : contents.released_handlers) handlers_.erase(handler);

    for (std::size_t index = 0; index < functions.size(); ++index) {
        callbacks_.on_question.Call({functions[index],
                                     Napi::String::New(env_, contents.questions[index].text),
                                     Napi::Value::From(env_, reply_ids[index])});
    }
    for (const Id operation : contents.operations)
        callbacks_.on_progress.Call({Napi::Value::From(env_, operation)});
}

}  // namespace agentbox::node
