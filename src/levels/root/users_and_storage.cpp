#include "levels/root/users_and_storage.hpp"

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "base/sys/cache.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/run_program.hpp"
#include "base/sys/text.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::levels {
namespace {

constexpr auto smallest_file_system = mebibytes(1);

std::string own_user_name() {
    passwd entry{};
    passwd* found = nullptr;
    std::array<char, 16'384> buffer{};
    ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
    return found != nullptr ? entry.pw_name : "";
}

std::optional<std::uint32_t> first_subordinate_id(const char* file, const std::string& name) {
    const auto text = sys::try_read_file(file).value_or("");
    for (const auto line : sys::split(text, "\n")) {
        const auto fields = sys::split(line, ":");
        if (fields.size() == 3 && (fields[0] == name || fields[0] == std::to_string(::geteuid())) &&
            sys::leading_number(fields[2]) >= layout::id_count - 1)
            return sys::leading_number(fields[1]);
    }
    return std::nullopt;
}

/// Returns an empty path if the file system cannot be made. It has no journal or backups, which only a disk
/// that is mounted again would need.
std::string make_empty_disk(const std::filesystem::path& cells, ByteSize size) try {
    const auto folder = cells / sys::format("empty-{}", size.bytes);
    sys::fill_once(folder, [&](const std::filesystem::path& partial) {
        const std::string file = partial / "disk";
        sys::check(
            ::ftruncate(sys::open_path(file, O_WRONLY | O_CREAT, 0600).get(), static_cast<off_t>(size.bytes)),
            "make {}", file);
        const auto made =
            sys::run_program({"mke2fs", "-q", "-F", "-t", "ext4", "-m", "0", "-b", "4096", "-i", "8192", "-I",
                              "256", "-O", "^has_journal,^resize_inode,sparse_super2", "-E",
                              "num_backup_sb=0,lazy_itable_init=1,nodiscard", file});
        if (!made.succeeded) sys::throw_failure(ENOTSUP, "run mke2fs");
    });
    return folder / "disk";
} catch (const std::system_error&) {
    return {};
}

}  // namespace

std::optional<protocol::SubordinateIds> find_subordinate_ids() {
    const auto name = own_user_name();
    const auto user = first_subordinate_id("/etc/subuid", name);
    const auto group = first_subordinate_id("/etc/subgid", name);
    return user && group ? std::optional{protocol::SubordinateIds{*user, *group}} : std::nullopt;
}

void plan_users_and_image(protocol::Plan& plan, const Policy& policy, const Runtimes& runtimes) {
    plan.layers = runtimes.image.layers();
    if (runtimes.is_shown_as_built)
        plan.cell.image_root = {policy.filesystem.writable_root, runtimes.working_folder.empty()
                                                                     ? layout::workspace
                                                                     : runtimes.working_folder};
    if (!policy::has_users(policy)) return;
    const bool is_the_images = policy.image_user && policy.user == "root" && !runtimes.user.empty();
    auto usual = sys::at_place(is_the_images ? "filesystem.image: its user" : "user", [&] {
        return runtimes.find_account(is_the_images ? runtimes.user : policy.user);
    });
    if (usual.id == 0 && !policy::grants_root(policy))
        throw PolicyError{sys::format(R"(user: in this image {} is root; to allow that, write "root")",
                                      sys::quoted(policy.user))};
    plan.cell.users = {std::move(usual), policy::grants_root(policy)};
    if (::geteuid() != 0) plan.subordinate_ids = find_subordinate_ids();
}

void plan_storage(protocol::Plan& plan, const Policy& policy) {
    const bool is_on_disk = policy.filesystem.storage == Storage::disk;
    try {
        plan.storage_folder = sys::cache_folder() / "cells";
    } catch (const HostError&) {
        if (is_on_disk) throw;
    }
    if (!is_on_disk) return;
    sys::make_cache_folder(plan.storage_folder, 0700);
    plan.cell.storage = protocol::StorageKind::folder;
    if (const auto& size = policy.limits.disk; ::geteuid() == 0 && size && *size >= smallest_file_system)
        plan.empty_disk = make_empty_disk(plan.storage_folder, *size);
}

void add_variables_for_image(Environment& variables, const Policy& policy) {
    variables.try_emplace("HOSTNAME", layout::host_name);
    variables.try_emplace("APT_CONFIG", layout::apt_settings);
    if (policy.network.allow.empty()) return;
    variables.try_emplace("WGETRC", layout::wget_settings);
    variables["CONDA_SSL_VERIFY"] = layout::trusted_authorities;
    for (const char* name : {"MAVEN_OPTS", "GRADLE_OPTS"}) {
        std::string& options = variables[name];
        options += sys::format("{}-Djavax.net.ssl.trustStore={}", options.empty() ? "" : " ",
                               layout::java_authorities);
    }
}

void add_settings_for_image(RootPlan& root, const Policy& policy) {
    // apt checks that it has really become its own user, which it cannot where users are pretended.
    std::string apt = "APT::Sandbox::User \"root\";\n";
    if (!policy.network.allow.empty()) {
        apt += sys::format("Acquire::https::CaInfo \"{}\";\n", layout::trusted_authorities);
        root.add_file(layout::wget_settings,
                      sys::format("ca_certificate = {}\n", layout::trusted_authorities));
    }
    root.add_file(layout::apt_settings, apt);
}

}  // namespace agentbox::levels
