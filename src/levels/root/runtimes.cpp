#include "levels/root/runtimes.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels {
namespace {

// Only parts of /usr are listed, because /usr/src and /usr/local/etc hold applications and their secrets.
constexpr std::string_view system_folders =
    "/usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/share /lib /lib32 /lib64 "
    "/usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share";

// What the runtimes read or link to. None of it is particular to one host.
constexpr std::string_view shared_settings =
    "alternatives ld.so.cache os-release debian_version protocols services mime.types locale.alias fonts "
    "matplotlibrc ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates/extracted pki/tls/certs "
    "pki/tls/cert.pem "
    "pki/tls/openssl.cnf pki/ca-trust/extracted crypto-policies";

// Debian's programs fail without these. Maven's settings.xml is left out, since it holds passwords.
constexpr std::string_view settings_of_programs =
    "groff manpath.config maven/m2.conf maven/logging R/Makeconf R/Renviron R/ldpaths R/repositories";

void add_settings(RootPlan& root) {
    for (const auto list : {shared_settings, settings_of_programs}) {
        for (const auto name : sys::split(list, " ")) root.expose(sys::join("/etc", name));
    }
    for (const auto& name : sys::list_folder("/etc")) {
        const auto folder = sys::join("/etc", name);
        if (name.starts_with("python3")) root.expose(folder + "/sitecustomize.py");
        if (!name.starts_with("java")) continue;
        root.expose(folder);
        root.hide(folder + "/management/jmxremote.password");
    }
}

std::string generated_users() {
    return sys::format(
        "root:x:0:0::/root:/usr/sbin/nologin\n{0}:x:{1}:{1}:{0}:{2}:/bin/bash\n"
        "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
        layout::user_name, layout::user_id, layout::home);
}

std::string generated_groups() {
    return sys::format("root:x:0:\n{}:x:{}:\nnogroup:x:65534:\n", layout::user_name, layout::user_id);
}

void generate_settings(RootPlan& root) {
    using namespace layout;
    root.add_file("/etc/passwd", generated_users());
    root.add_file("/etc/group", generated_groups());
    root.add_file("/etc/hostname", sys::format("{}\n", host_name));
    root.add_file("/etc/hosts", sys::format("127.0.0.1 localhost\n127.0.1.1 {}\n::1 localhost\n", host_name));
    root.add_file("/etc/host.conf", "multi on\n");
    root.add_file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    root.add_file("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n");
    root.add_file("/etc/timezone", "Etc/UTC\n");
    root.add_link("/etc/localtime", "/usr/share/zoneinfo/Etc/UTC");
    root.add_link("/etc/mtab", "/proc/self/mounts");
}

void add_devices(RootPlan& root) {
    for (const auto name : sys::split("null zero full random urandom tty", " "))
        root.add_device(sys::join("/dev", name));
    root.add_folder("/dev/pts");
    root.add_link("/dev/ptmx", "pts/ptmx");
    root.add_link("/dev/fd", "/proc/self/fd");
    root.add_link("/dev/stdin", "/proc/self/fd/0");
    root.add_link("/dev/stdout", "/proc/self/fd/1");
    root.add_link("/dev/stderr", "/proc/self/fd/2");
}

}  // namespace

RootPlan generated_root() {
    RootPlan root;
    generate_settings(root);
    add_devices(root);
    for (const char* place : layout::scratch) root.add_folder(place);
    root.add_folder(layout::empty_folder);
    root.add_file(layout::empty_file, "");
    return root;
}

RootPlan base_root() {
    RootPlan root = generated_root();
    for (const auto folder : sys::split(system_folders, " ")) root.expose(std::string{folder});
    for (const char* folder : system_program_folders) root.expose(folder);
    add_settings(root);
    root.add_folder("/var/cache");  // Otherwise fontconfig would try to create it.
    return root;
}

namespace {

constexpr std::string_view never_shown =
    "/proc /sys /dev /run /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow-";

/// Adds an image's folder to the root, except the `taken` paths, which agentbox provides itself.
void add_contents(RootPlan& root, const LayeredTree::Found& folder, const std::vector<std::string>& taken) {
    for (const auto& entry : LayeredTree::list(folder)) {
        const std::string& path = entry.path;
        if (std::ranges::count(taken, path) > 0) continue;
        if (std::ranges::any_of(taken, [&](const auto& other) { return sys::is_within(other, path); })) {
            if (S_ISDIR(entry.status.st_mode)) add_contents(root, entry, taken);
        } else if (S_ISLNK(entry.status.st_mode)) {
            root.add_link(path, sys::try_read_link(AT_FDCWD, entry.sources.front()).value_or(""));
        } else if (RootPlan::is_small_data(entry.status)) {
            root.add_from_host(path, entry.sources.front(), entry.status);
        } else if (!S_ISFIFO(entry.status.st_mode)) {
            root.add_bind(path, layout::merged_image + path);
        }
    }
}

}  // namespace

std::optional<std::string> Runtimes::resolve(const std::string& path) const {
    if (is_image()) {
        const auto found = image.resolve(path);
        return found ? std::optional{found->path} : std::nullopt;
    }
    std::error_code missing;
    const std::string real = std::filesystem::canonical(path, missing);
    return missing ? std::nullopt : std::optional{real};
}

bool Runtimes::is_program(const std::string& path) const {
    std::optional<struct stat> status;
    if (!is_image()) {
        status = sys::try_status(resolve(path).value_or(""));
    } else if (const auto found = image.resolve(path)) {
        status = found->status;
    }
    return status && S_ISREG(status->st_mode) && (status->st_mode & 0111U) != 0;
}

protocol::Account Runtimes::find_account(const std::string& name) const {
    if (!is_image()) return protocol::find_account(name, generated_users(), generated_groups());
    const auto on_host = [this](const char* path) {
        const auto found = image.resolve(path);
        return found ? found->sources.front() : "";
    };
    return protocol::find_account_in(name, on_host("/etc/passwd"), on_host("/etc/group"));
}

std::optional<std::string> Runtimes::find_program(const std::string& name,
                                                  const std::vector<std::string>& folders) const {
    for (const auto& each : folders) {
        if (std::string path = std::filesystem::path{each} / name; is_program(path)) return path;
    }
    return std::nullopt;
}

RootPlan Runtimes::root() const {
    if (!is_image()) return base_root();
    RootPlan plan = generated_root();
    if (is_shown_as_built) return plan;  // Each cell leaves that root for its own.
    std::vector<std::string> taken{layout::secret_files};
    for (const auto path : sys::split(never_shown, " ")) taken.emplace_back(path);
    for (const auto& entry : plan.entries()) taken.push_back(entry.path);
    if (const auto top = image.resolve("/")) add_contents(plan, *top, taken);
    return plan;
}

}  // namespace agentbox::levels
