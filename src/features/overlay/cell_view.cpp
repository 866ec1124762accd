#include "features/overlay/cell_view.hpp"

#include "base/sys/path.hpp"

namespace agentbox::overlay {

const Contents* CellView::written(const std::string& path) const {
    const auto found = upper_.entries.find(path);
    const bool is_file =
        found != upper_.entries.end() && found->second.node.kind == protocol::Node::Kind::file;
    return is_file ? &found->second.bytes : nullptr;
}

bool CellView::shows_the_hosts(const std::string& path) const {
    for (auto part = path; part != "."; part = sys::parent_of(part)) {
        const auto found = upper_.entries.find(part);
        if (found != upper_.entries.end() && found->second.node.kind != protocol::Node::Kind::folder)
            return false;
    }
    return true;
}

}  // namespace agentbox::overlay
