#include "helpers/git/object_links.hpp"

#include <set>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::git {
namespace {

constexpr std::size_t longest_description = 1000;

void require_form(bool holds, const std::string& id) {
    if (!holds) throw BadObject{sys::format("object {} is malformed", id)};
}

/// Takes the next line of a commit or tag, if it starts with the key, and returns its value.
std::optional<std::string> take_header(std::string_view& rest, std::string_view key) {
    const auto end = rest.find('\n');
    if (end == std::string_view::npos || !rest.starts_with(key)) return std::nullopt;
    std::string value{rest.substr(key.size(), end - key.size())};
    rest.remove_prefix(end + 1);
    return value;
}

bool is_identity(const std::optional<std::string>& text) {
    return text && text->find('\0') == std::string::npos &&
           text->find("> ", text->find('<')) != std::string::npos;
}

std::vector<Wanted> links_of_commit(std::string_view rest, const std::string& id) {
    std::vector<Wanted> links{{take_header(rest, "tree ").value_or(""), GIT_OBJECT_TREE}};
    while (auto parent = take_header(rest, "parent "))
        links.push_back({std::move(*parent), GIT_OBJECT_COMMIT});
    require_form(is_identity(take_header(rest, "author ")) && is_identity(take_header(rest, "committer ")),
                 id);
    return links;
}

std::vector<Wanted> links_of_tag(std::string_view rest, const std::string& id) {
    auto target = take_header(rest, "object ").value_or("");
    const auto type = ::git_object_string2type(take_header(rest, "type ").value_or("").c_str());
    require_form(::git_object_typeisloose(type) != 0 && take_header(rest, "tag ").has_value(), id);
    return {{std::move(target), type}};
}

/// Each entry is a mode in octal, a space, a name, a NUL and an id.
std::vector<Wanted> links_of_tree(std::string_view rest, const std::string& id) {
    const auto id_size = id.size() / 2;
    std::vector<Wanted> links;
    std::set<std::string_view> names;
    while (!rest.empty()) {
        const auto space = rest.find(' ');
        const auto end = rest.find('\0');
        require_form(space < end && end != std::string_view::npos && rest.size() - end > id_size, id);
        auto mode = rest.substr(0, space);
        if (mode.starts_with('0')) mode.remove_prefix(1);  // Old tools wrote that.
        const auto name = rest.substr(space + 1, end - space - 1);
        require_form(!name.empty() && name != "." && name != ".." && sys::lowercase(name) != ".git" &&
                         name.find('/') == std::string_view::npos && names.insert(name).second,
                     id);
        const bool is_blob = mode == "100644" || mode == "100755" || mode == "100664" || mode == "120000";
        require_form(is_blob || mode == "40000" || mode == "160000", id);
        if (mode != "160000") {
            links.push_back({sys::to_hex(rest.substr(end + 1, id_size)),
                             is_blob ? GIT_OBJECT_BLOB : GIT_OBJECT_TREE, std::string{name}});
        }
        rest.remove_prefix(end + 1 + id_size);
    }
    return links;
}

}  // namespace

std::vector<Wanted> links_of(const Object& object, const std::string& id) {
    std::vector<Wanted> links;
    if (object.type == GIT_OBJECT_COMMIT) links = links_of_commit(object.bytes, id);
    if (object.type == GIT_OBJECT_TAG) links = links_of_tag(object.bytes, id);
    if (object.type == GIT_OBJECT_TREE) links = links_of_tree(object.bytes, id);
    for (const auto& link : links) require_form(protocol::is_git_id(link.id, id.size() / 2), id);
    return links;
}

protocol::NewCommit describe_commit(const Object& commit, const std::string& id) {
    const auto line_after = [text = std::string_view{commit.bytes}](std::string_view start) {
        const auto at = text.find(start);
        const auto rest =
            at == std::string_view::npos ? "" : text.substr(at + start.size(), longest_description);
        return rest.substr(0, rest.find('\n'));
    };
    const auto author = line_after("\nauthor ");
    return {id, std::string{author.substr(0, author.find('>') + 1)}, std::string{line_after("\n\n")}};
}

}  // namespace agentbox::git
