#include <type_traits>

#include "fixtures.hpp"

using namespace agentbox;

static_assert(std::is_base_of_v<std::runtime_error, Error>);
static_assert(std::is_base_of_v<Error, FileError> && std::is_nothrow_copy_constructible_v<FileError>);

TEST_CASE(
    "a wrong request, a host that falls short and a failed program are each an Error of its own class") {
    const auto class_of = [](void (*action)()) -> std::string {
        try {
            action();
        } catch (const Error& error) {
            std::string names;
            if (dynamic_cast<const PolicyError*>(&error) != nullptr) names += "PolicyError";
            if (dynamic_cast<const HostError*>(&error) != nullptr) names += "HostError";
            if (dynamic_cast<const RunError*>(&error) != nullptr) names += "RunError";
            return names;
        }
        return "nothing thrown";
    };
    CHECK(class_of([] { parse_size("lots"); }) == "PolicyError");
    CHECK(class_of([] {
              Policy policy;
              policy.languages["absent"] = {.file = "main.absent", .run = {"no-such-runtime"}};
              Sandbox{policy}.run({.language = "absent"});
          }) == "HostError");
    CHECK(class_of([] { Result{.exit_code = 1}.check(); }) == "RunError");
}
