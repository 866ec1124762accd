// Builds requests. request_reader.cpp reads them.

#include "c_api/request.hpp"

#include "c_api/errors.hpp"

namespace agentbox::c_api {
namespace {

/// Stands for a request that could not be made. Null would be taken for one with no fields.
agentbox_request* unmade_request() noexcept {
    static agentbox_request request{.mistake = std::make_exception_ptr(std::bad_alloc{})};
    return &request;
}

template <class MakeValue>
void add_setting(agentbox_request* request, const char* path, MakeValue make_value) noexcept {
    if (request == nullptr || request->mistake) return;
    try {
        auto name = required_text(path, "path");
        request->settings.push_back({std::move(name), make_value()});
    } catch (...) {
        request->mistake = std::current_exception();
    }
}

}  // namespace
}  // namespace agentbox::c_api

agentbox_request* agentbox_request_new(const char* json) noexcept try {
    return new agentbox_request{json != nullptr ? std::optional<std::string>{json} : std::nullopt};
} catch (const std::bad_alloc&) {
    return agentbox::c_api::unmade_request();
}

void agentbox_request_set(agentbox_request* request, const char* path, const void* data,
                          size_t size) noexcept {
    using namespace agentbox::c_api;
    add_setting(request, path, [&] { return std::string{required_bytes(data, size)}; });
}

void agentbox_request_set_text(agentbox_request* request, const char* path, const char* text) noexcept {
    using namespace agentbox::c_api;
    add_setting(request, path, [&] { return required_text(text, "text"); });
}

void agentbox_request_set_handler(agentbox_request* request, const char* path, agentbox_handler* handler,
                                  void* context, agentbox_callback* release) noexcept {
    using namespace agentbox::c_api;
    add_setting(request, path, [&] {
        auto made = std::make_shared<const Handler>(&required(handler, "handler"), context, release);
        release = nullptr;  // The handler calls it from now on.
        return made;
    });
    if (release != nullptr) release(context);
}

void agentbox_request_free(agentbox_request* request) noexcept {
    if (request != agentbox::c_api::unmade_request()) delete request;
}
