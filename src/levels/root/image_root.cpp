#include "levels/root/image_root.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "levels/root/base_root.hpp"

namespace agentbox::levels {
namespace {

constexpr std::string_view never_shown =
    "/proc /sys /dev /run /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow-";

/// Adds an image's folder to the root, except the `taken` paths, which agentbox provides itself.
void add_contents(RootPlan& root, const std::string& image, const std::string& folder,
                  const std::vector<std::string>& taken) {
    for (const auto& name : sys::list_folder(image + folder)) {
        const auto path = sys::join(folder, name);
        const auto status = sys::try_status(image + path);
        if (!status || std::ranges::count(taken, path) > 0) continue;
        if (std::ranges::any_of(taken, [&](const auto& other) { return sys::is_within(other, path); })) {
            if (S_ISDIR(status->st_mode)) add_contents(root, image, path, taken);
        } else if (S_ISLNK(status->st_mode)) {
            root.add_link(path, sys::try_read_link(AT_FDCWD, image + path).value_or(""));
        } else {
            root.add_from_host(path, image + path, *status);
        }
    }
}

}  // namespace

std::optional<std::string> Runtimes::resolve(const std::string& path) const {
    if (!is_image()) {
        std::error_code missing;
        const std::string real = std::filesystem::canonical(path, missing);
        return missing ? std::nullopt : std::optional{real};
    }
    const auto real = sys::try_resolve_in_root(folder, path);
    if (!real) return std::nullopt;
    return *real == folder ? "/" : real->substr(folder.size());
}

bool Runtimes::is_program(const std::string& path) const {
    const auto real = resolve(path);
    const auto status = real ? sys::try_status(folder + *real) : std::nullopt;
    return status && S_ISREG(status->st_mode) && (status->st_mode & 0111U) != 0;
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
    std::vector<std::string> taken{layout::secret_files};
    for (const auto path : sys::split(never_shown, " ")) taken.emplace_back(path);
    for (const auto& entry : plan.entries()) taken.push_back(entry.path);
    add_contents(plan, folder, "/", taken);
    return plan;
}

}  // namespace agentbox::levels
