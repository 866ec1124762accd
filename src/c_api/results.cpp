// The C functions that work on a result, or on an overlay's changes.

#include "c_api/operation.hpp"
#include "c_api/request.hpp"

namespace agentbox::c_api {
namespace {

std::shared_ptr<const Result> result_in(const Value* value) {
    auto result = required(value, "result").as<Result>();
    if (!result) throw PolicyError{"this value is not a result"};
    return result;
}

std::shared_ptr<const Changes> changes_in(const Value* value) {
    if (auto changes = required(value, "changes").as<Changes>()) return changes;
    const auto result = value->as<Result>();
    if (!result || !result->changes) throw PolicyError{"this value has no changes of an overlay"};
    return {result, &*result->changes};
}

}  // namespace
}  // namespace agentbox::c_api

agentbox_error* agentbox_result_check(const agentbox_value* result) noexcept {
    using namespace agentbox::c_api;
    return error_of([&] { result_in(result)->check(); });
}

agentbox_error* agentbox_result_for_model(const agentbox_value* result, size_t max_chars,
                                          agentbox_value** text) noexcept {
    using namespace agentbox::c_api;
    return error_of([&] {
        auto*& made = cleared(text, "text");
        made = std::make_unique<Value>(bytes_value(result_in(result)->for_model(max_chars))).release();
    });
}

agentbox_operation* agentbox_result_save_files(const agentbox_value* result, const char* folder,
                                               int overwrite) noexcept {
    using namespace agentbox::c_api;
    return start_work([&] {
        return [saved = result_in(result), to = required_text(folder, "folder"), overwrite] {
            saved->save_files(to, agentbox::Overwrite{overwrite != 0});
            return Value{};
        };
    });
}

agentbox_operation* agentbox_changes_diff(const agentbox_value* changes,
                                          const agentbox_request* options) noexcept {
    using namespace agentbox::c_api;
    return start_work([&] {
        return [all = changes_in(changes), read = read_diff_options(options)] {
            return bytes_value(all->diff(read));
        };
    });
}

agentbox_operation* agentbox_changes_apply(const agentbox_value* changes,
                                           const agentbox_request* options) noexcept {
    using namespace agentbox::c_api;
    return start_work([&] {
        return [all = changes_in(changes), read = read_apply_options(options)] {
            return to_value(all->apply(read));
        };
    });
}
