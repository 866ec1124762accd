#include "levels/cgroups/systemd_scope.hpp"

#include <systemd/sd-bus.h>
#include <unistd.h>

#include <memory>
#include <random>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/shared_library.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cgroups {
namespace {

#define SYSTEMD(function) systemd.find<decltype(function)>(#function)

/// A D-Bus address may hold any byte as %xx.
std::string bus_address(std::string_view socket) {
    std::string address = "unix:path=";
    for (const char byte : socket) address += sys::format("%{:02x}", static_cast<unsigned char>(byte));
    return address;
}

/// A user's manager has slices of its own, beneath its service.
std::string slice_of(const std::string& group) {
    const bool is_root = ::geteuid() == 0;
    std::string slice = is_root ? "system.slice" : "app.slice";
    bool is_users = false;
    for (const auto unit : sys::split(group, "/")) {
        is_users = is_users || unit.starts_with("user@");
        if (unit.ends_with(".slice") && is_users != is_root) slice = unit;
    }
    return slice;
}

void start_scope(const std::string& socket, const std::string& name, const std::string& slice) {
    const sys::SharedLibrary systemd{"libsystemd.so.0"};  // It is unloaded before any cell is forked.
    if (!systemd) throw HostError{"systemd is running, but libsystemd.so.0 is missing"};
    const auto check = [&](int result) {
        errno = -result;
        sys::check(result, "reach systemd at {}", socket);
    };
    sd_bus* made = nullptr;
    check(SYSTEMD(sd_bus_new)(&made));
    const std::unique_ptr<sd_bus, sd_bus* (*)(sd_bus*)> bus{made, SYSTEMD(sd_bus_flush_close_unref)};
    check(SYSTEMD(sd_bus_set_address)(bus.get(), bus_address(socket).c_str()));
    check(SYSTEMD(sd_bus_start)(bus.get()));

    // Process 0 is the sender, whatever pid namespace it is in.
    sd_bus_error error{};
    const int result =
        SYSTEMD(sd_bus_call_method)(bus.get(), "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
                                    "org.freedesktop.systemd1.Manager", "StartTransientUnit", &error, nullptr,
                                    "ssa(sv)a(sa(sv))", name.c_str(), "fail", 5,  //
                                    "Description", "s", "agentbox cells",         //
                                    "Slice", "s", slice.c_str(),                  //
                                    "PIDs", "au", 1, 0U,                          //
                                    "Delegate", "b", 1,                           //
                                    "CollectMode", "s", "inactive-or-failed", 0);
    const std::string reason = error.message == nullptr ? sys::error_text(-result) : error.message;
    SYSTEMD(sd_bus_error_free)(&error);
    if (result < 0) throw HostError{"systemd refused a scope: " + reason};
}

}  // namespace

std::optional<std::string> request_scope(const std::string& runtime_folder, const std::string& group) {
    if (!sys::try_status("/run/systemd/system")) return std::nullopt;
    // The manager's own socket needs no session bus, which servers often lack.
    auto folder = runtime_folder.empty() ? sys::format("/run/user/{}", ::geteuid()) : runtime_folder;
    if (::geteuid() == 0) folder = "/run";
    const auto socket = folder + "/systemd/private";
    if (!sys::try_status(socket)) throw HostError{"this user's systemd is not running"};
    auto name = sys::format("agentbox-{}-{:08x}.scope", ::getpid(), std::random_device{}());
    start_scope(socket, name, slice_of(group));
    return name;
}

}  // namespace agentbox::cgroups
