#include "arguments.hpp"

namespace agentbox::node {

Napi::Value HeldValue::wrap(Napi::Env env, agentbox_value* value) {
    auto held = std::make_unique<HeldValue>();
    held->value_.reset(value);
    const auto external =
        Napi::External<HeldValue>::New(env, held.get(), [](Napi::Env its_env, HeldValue* collected) {
            const std::unique_ptr<HeldValue> owner{collected};
            owner->release(its_env);
        });
    // The structs that the JSON describes take a few times its size.
    const auto structs = 3 * std::string_view{agentbox_value_json(value)}.size();
    held->counted_ = static_cast<std::int64_t>(agentbox_value_size(value) + structs);
    Napi::MemoryManagement::AdjustExternalMemory(env, held.release()->counted_);
    return external;
}

void HeldValue::release(Napi::BasicEnv env) {
    if (!value_) return;
    value_.reset();
    Napi::MemoryManagement::AdjustExternalMemory(env, -counted_);
}

Bytes::Bytes(const Napi::Value& value) {
    if (value.IsString()) {
        text_ = value.As<Napi::String>().Utf8Value();
    } else {
        const auto array = value.As<Napi::Uint8Array>();
        array_ = {reinterpret_cast<const char*>(array.Data()), array.ByteLength()};
    }
}

std::string text_of(const Napi::Value& value) {
    auto text = value.As<Napi::String>().Utf8Value();
    if (text.find('\0') != std::string::npos)
        Environment::of(value.Env()).refuse("a name or path has a zero byte");
    return text;
}

Argument<const agentbox_request*>::Argument(const Napi::Value& value) {
    const auto parts = value.As<Napi::Array>();
    request.reset(agentbox_request_new(Argument<const char*>{parts.Get(0U)}.get()));
    for (std::uint32_t index = 1, count = parts.Length(); index < count; index += 2) {
        const auto path = text_of(parts.Get(index));
        if (const auto setting = parts.Get(index + 1); setting.IsFunction()) {
            Environment::of(value.Env()).set_handler(request.get(), path, setting.As<Napi::Function>());
        } else {
            const Bytes bytes{setting};
            agentbox_request_set(request.get(), path.c_str(), bytes.view().data(), bytes.view().size());
        }
    }
}

}  // namespace agentbox::node
