#include "model/policy/read_path.hpp"

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"

namespace agentbox {
namespace {

namespace fs = std::filesystem;

fs::path normal(const fs::path& path) {
    std::string text = path.lexically_normal();
    while (text.starts_with("//")) text.erase(0, 1);
    if (text.size() > 1 && text.ends_with('/')) text.pop_back();
    return text;
}

}  // namespace

fs::path policy::host_path(const fs::path& typed, const fs::path& base) {
    if (typed.empty()) throw PolicyError{"a path is empty"};
    const auto home = sys::host_variable("HOME");
    std::error_code error;
    const bool from_home = *typed.begin() == "~" && !home.empty();
    auto path = fs::absolute(from_home ? fs::path{home + typed.native().substr(1)} : base / typed, error);
    // ".." may follow a link, so what leads up to the last one is resolved. The rest stays as it was typed.
    if (const auto last = (path.native() + "/").rfind("/../"); !error && last != std::string::npos) {
        path = fs::weakly_canonical(path.native().substr(0, last + 3), error).native() +
               path.native().substr(last + 3);
    }
    if (error)
        throw PolicyError{sys::format("cannot reach {}: {}", sys::quoted(typed.native()), error.message())};
    return normal(path);
}

ReadPath policy::parse_read_path(std::string_view spec, const fs::path& base) {
    if (spec.ends_with(":rw")) {
        throw PolicyError{
            sys::format("{}: inputs are read-only; have the program write to /workspace", sys::quoted(spec))};
    }
    if (spec.ends_with(":ro")) spec.remove_suffix(3);
    auto colon = spec.rfind(":/");
    if (std::error_code error; colon == std::string_view::npos && !fs::exists(host_path(spec, base), error)) {
        colon = spec.rfind(':');  // So a relative AT is reported as such, not as a missing path.
    }
    const auto host = host_path(spec.substr(0, colon), base);
    return {host, colon == std::string_view::npos ? host : fs::path{spec.substr(colon + 1)}};
}

ReadPath::ReadPath(std::string_view spec) : ReadPath{policy::parse_read_path(spec, {})} {}

ReadPath::ReadPath(const fs::path& host_path, const fs::path& cell_path)
    : host{policy::host_path(host_path, {})}, at{normal(cell_path)} {}

}  // namespace agentbox
