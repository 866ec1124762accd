#include "c_api/errors.hpp"

#include <string>

#include "base/sys/text.hpp"

struct agentbox_error {
    int kind = AGENTBOX_HOST_ERROR;
    int number = 0;
    std::string message{};
};

namespace agentbox::c_api {
namespace {

agentbox_error* out_of_memory() noexcept {
    static agentbox_error error{.message = "out of memory"};  // Short enough to need no allocation.
    return &error;
}

agentbox_error described(const std::exception_ptr& thrown) {
    const auto of_kind = [](int kind, const std::exception& error, int number = 0) {
        return agentbox_error{kind, number, sys::to_valid_utf8(error.what())};
    };
    try {
        std::rethrow_exception(thrown);
    } catch (const Cancelled& error) {
        return of_kind(AGENTBOX_CANCELLED, error);
    } catch (const FileError& error) {
        return of_kind(AGENTBOX_FILE_ERROR, error, error.error_number());
    } catch (const PolicyError& error) {
        return of_kind(AGENTBOX_POLICY_ERROR, error);
    } catch (const RunError& error) {
        return of_kind(AGENTBOX_RUN_ERROR, error);
    } catch (const std::bad_alloc&) {
        return *out_of_memory();
    } catch (const std::exception& error) {
        return of_kind(AGENTBOX_HOST_ERROR, error);
    }
}

}  // namespace

agentbox_error* to_error(const std::exception_ptr& thrown) noexcept {
    try {
        return new agentbox_error{described(thrown)};
    } catch (...) {
        return out_of_memory();
    }
}

}  // namespace agentbox::c_api

int agentbox_error_kind(const agentbox_error* error) noexcept {
    return error != nullptr ? error->kind : 0;
}

const char* agentbox_error_message(const agentbox_error* error) noexcept {
    return error != nullptr ? error->message.c_str() : "";
}

int agentbox_error_number(const agentbox_error* error) noexcept {
    return error != nullptr ? error->number : 0;
}

void agentbox_error_free(agentbox_error* error) noexcept {
    if (error != agentbox::c_api::out_of_memory()) delete error;
}
