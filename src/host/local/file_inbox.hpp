#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <agentbox/result.hpp>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/overlay_bounds.hpp"
#include "features/overlay/baseline.hpp"

namespace agentbox::host {

/// Gives a result its overlay's changes, and makes its list of files agree with them.
void set_changes(Result& result, Changes changes);

/// Receives the files that a cell sends. Throws ProtocolError for anything an honest init would not send.
class FileInbox {
public:
    /// When a whole overlay is collected, only its first files are held in memory, and the rest on disk.
    FileInbox(std::uint64_t most_bytes, protocol::CollectMode mode);

    void accept(const protocol::GotFile& file);
    void accept(const protocol::FileData& data);
    void accept(const protocol::Omitted& omitted);
    void accept(const protocol::Done& done) const;

    /// Records that the transfer ended early.
    void cut_short();

    /// Fills in the result's files, as changes to those that the cell was given.
    void report(const Files& given, Result& result);

    /// A copy of everything received. Call it before report().
    [[nodiscard]] overlay::Tree tree() const;

private:
    bool try_spill(const protocol::GotFile& file);
    [[nodiscard]] overlay::Contents contents_of(const std::string& name) const;
    void count_entry(std::string_view name);
    void drop_given_folders(const Files& given, Result& result) const;

    Files files_;  ///< Includes links.
    std::map<std::string, protocol::Node> nodes_;
    std::map<std::string, std::string> omitted_;
    Files::iterator current_;
    std::uint64_t awaited_ = 0;
    std::uint64_t bytes_left_;
    std::uint64_t memory_left_;
    std::shared_ptr<overlay::SpillFile> spill_;
    /// The offset and size of each file that is there. Its string in `files_` is empty.
    std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> spilled_;
    bool is_spilling_ = false;
    protocol::ListingBounds bounds_;
    std::size_t entries_ = 0;
    std::size_t name_bytes_ = 0;
};

/// Throws ProtocolError for a reason that it does not know.
std::string omission_reason(protocol::Omitted::Reason reason);

/// Whether a cell has spelled a file's name as a relative path in normal form.
bool is_normal_name(const std::string& name);

}  // namespace agentbox::host
