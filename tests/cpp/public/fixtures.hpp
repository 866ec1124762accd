#pragma once

// What the public tests share.

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <agentbox/agentbox.hpp>

#include "catch.hpp"
#include "scratch_folder.hpp"

/// How long a test waits for what must happen. Only a test that fails waits this long.
inline constexpr std::chrono::seconds patience{30};

/// For a callback to throw. It is no std::exception, so the library cannot take it for an error of its own.
struct CallbackFailure {};

/// Lets one thread wake another.
class Wakeup {
public:
    void send() {
        const std::lock_guard held{mutex_};
        sent_ = true;
        changed_.notify_one();
    }

    /// Takes what was sent since the last wait. False if nothing came within `patience`.
    bool wait() {
        std::unique_lock held{mutex_};
        changed_.wait_for(held, patience, [this] { return sent_; });
        return std::exchange(sent_, false);
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    bool sent_ = false;
};

/// What an optional holds. If it is empty, the test fails.
template <class Value>
Value present(std::optional<Value> value) {
    if (!value) throw std::logic_error{"the optional is empty"};
    return std::move(*value);
}

inline agentbox::Job shell_job(std::string script) {
    return {.argv = {"sh", "-c", std::move(script)}};
}

/// Copies its input until that is closed, so the test decides when it ends.
inline agentbox::Job held_job() {
    return {.argv = {"cat"}, .timeout = 4 * patience, .keep_input_open = true};
}

/// Prints once, and then outlasts `patience`.
inline agentbox::Job endless_job(agentbox::OutputCallback on_stdout = {}) {
    return {.argv = {"sh", "-c", "echo begun; exec sleep 500"},
            .timeout = 4 * patience,
            .on_stdout = std::move(on_stdout)};
}

/// For a Sandbox with max_cells = 1: whether its cell is free, or becomes so.
inline bool runs_another_call(agentbox::Sandbox& box) {
    agentbox::Call call = box.start({.argv = {"true"}});
    return call.wait_for(patience) && call.wait().ok();
}

/// The audit log's records that meet the filter, as JSON.
inline std::vector<std::string> records_of(const std::filesystem::path& log,
                                           const agentbox::audit::Filter& filter = {}) {
    std::vector<std::string> records;
    agentbox::audit::show(log, filter, agentbox::audit::Style::json,
                          [&](std::string_view record) { records.emplace_back(record); });
    return records;
}

/// Checks that the expression throws that class of error, and that its message has these words.
#define CHECK_ERROR(Class, expression, words)                                           \
    do {                                                                                \
        const auto message = message_of<Class>([&] { static_cast<void>(expression); }); \
        INFO(#expression << ": " << message);                                           \
        CHECK(has(message, words));                                                     \
    } while (false)
