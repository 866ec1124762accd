#include "tools/dockerfile/copy_sources.hpp"

#include <fnmatch.h>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "base/trees/packer.hpp"

namespace agentbox::dockerfile {

std::vector<std::string> CopySource::matches_of(const std::string& pattern) {
    // As in Docker, ".." stops at the top.
    const std::string normal = (std::filesystem::path{"/"} / pattern).lexically_normal();
    std::vector<std::string> found{""};
    for (const auto piece : sys::split(normal, "/")) {
        const std::string part{piece};
        std::vector<std::string> deeper;
        for (const auto& folder : found) {
            if (part.find_first_of("*?[") == std::string::npos ||
                kind_of(sys::join(folder, part)) != Kind::missing) {
                deeper.push_back(sys::join(folder, part));
            } else if (kind_of(folder.empty() ? "." : folder) == Kind::folder) {
                for (const auto& name : names_in(folder.empty() ? "." : folder)) {
                    if (::fnmatch(part.c_str(), name.c_str(), 0) == 0)
                        deeper.push_back(sys::join(folder, name));
                }
            }
        }
        found = std::move(deeper);
    }
    if (normal == "/") return {"."};
    std::erase_if(found, [this](const std::string& path) { return kind_of(path) == Kind::missing; });
    return found;
}

std::optional<std::filesystem::path> ContextSource::path_on_host(const std::string& path) const {
    const auto real = sys::try_resolve_in_root(folder_, path);
    if (!real) return std::nullopt;
    for (const std::string& spelled :
         {path, std::filesystem::path{*real}.lexically_relative(folder_).native()}) {
        const bool keeps_a_part = rules_.may_keep_part_of(spelled) && !hiding_.covers(spelled) &&
                                  std::filesystem::is_directory(*real);
        if (spelled != "." && is_left_out(spelled) && !keeps_a_part) return std::nullopt;
    }
    return *real;
}

CopySource::Kind ContextSource::kind_of(const std::string& path) {
    const auto real = path_on_host(path);
    if (!real) return Kind::missing;
    return is_directory(*real) ? Kind::folder : Kind::file;
}

std::vector<std::string> ContextSource::names_in(const std::string& folder) {
    return sys::list_folder(path_on_host(folder).value_or(""));
}

void ContextSource::pack(const std::string& path, trees::Sink& sink) {
    using Choice = trees::Packer::Choice;
    const auto real = path_on_host(path).value_or("");
    const std::string top = real == folder_ ? "" : real.lexically_relative(folder_);
    const auto choose = [&](trees::Entry& entry) {
        entry.user = entry.group = 0;
        const auto inner = sys::join(top, entry.path);
        if (entry.path.empty() || !is_left_out(inner)) return Choice::take;
        return rules_.may_keep_part_of(inner) ? Choice::take_if_not_empty : Choice::leave;
    };
    trees::Packer packer{sink, {.choose = choose}};
    is_directory(real) ? packer.add_contents(sys::open_path(real, O_RDONLY).get(), "")
                       : packer.add(AT_FDCWD, real, "");
}

StepCell& ImageSource::cell() {
    if (!cell_) cell_ = std::make_unique<StepCell>(build_, image_, StepCell::Grants::none);
    return *cell_;
}

CopySource::Kind ImageSource::kind_of(const std::string& path) try {
    static_cast<void>(names_in(path));
    return Kind::folder;
} catch (const FileError& error) {
    if (error.error_number() != ENOENT && error.error_number() != ENOTDIR) throw;
    return error.error_number() == ENOENT ? Kind::missing : Kind::file;
}

std::vector<std::string> ImageSource::names_in(const std::string& folder) {
    std::vector<std::string> names;
    for (auto& file : cell().session().list_files("/" + folder)) names.push_back(std::move(file.name));
    return names;
}

void ImageSource::pack(const std::string& path, trees::Sink& sink) {
    trees::Decoder decoder{sink};
    cell().impl().read_tree({protocol::Action::pack_tree, kibibytes(4)}, {"/" + path},
                            [&](std::string_view bytes) { decoder.accept(bytes); });
}

}  // namespace agentbox::dockerfile
