#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <utility>

#include "base/sys/fd.hpp"
#include "base/trees/tree_messages.hpp"

namespace agentbox::trees {

/// Writes a tree under a folder, in constant memory. Throws std::system_error.
class Unpacker final : public Sink {
public:
    enum class Destination : std::uint8_t {
        /// A layer of overlayfs. Links lead where they would in the image, and removals become its marks.
        layer,
        /// The cell's own files. Links are followed, and no folder is removed to make way.
        cell,
        /// The same, for another cell's changes, whose removals are carried out.
        branch,
        /// The user's files. No link is followed, each file arrives whole or not at all, and there are no
        /// owners,
        /// set-id bits, attributes or pipes.
        host,
    };

    Unpacker(int top, Destination destination);
    ~Unpacker() override { discard_file(); }
    Unpacker(const Unpacker&) = delete;
    Unpacker& operator=(const Unpacker&) = delete;
    Unpacker(Unpacker&&) = delete;
    Unpacker& operator=(Unpacker&&) = delete;

    void add(const Entry& entry) override;
    void begin_extent(Extent extent) override;
    void add_bytes(std::string_view bytes) override;
    void finish() override;

    /// Completes the file that is being written, as the next entry would.
    void end_file();

    /// On the host, completes the file only if its name still has `expected`, which may be nothing. Returns
    /// its status from before anybody else could change it. Otherwise the file is still being written.
    std::optional<struct stat> try_end_file_over(const std::optional<struct stat>& expected);

    /// On the host, gives the file that is being written another name in its folder.
    void rename_file(std::string name) { name_ = std::move(name); }

    /// Drops the file that is being written. On the host, the one that it was to replace stays.
    void discard_file();

private:
    [[nodiscard]] sys::Fd try_open_folder(const std::string& path) const;
    [[nodiscard]] sys::Fd open_or_make_folder(const std::string& path, int links_left = 8) const;
    void enter(const std::string& folder);
    void leave_folder();
    void make_way(const std::optional<struct stat>& old) const;
    void add_folder(const std::optional<struct stat>& old);
    void remove_below(const std::optional<struct stat>& old);
    void make(const std::optional<struct stat>& old);
    void mark_opaque(const std::string& name) const;
    void set_metadata(int fd) const;
    [[nodiscard]] bool try_open_unnamed_file();
    [[nodiscard]] bool try_link_file(int folder, const std::string& name) const;
    void give_staging_name();
    [[nodiscard]] int staging_folder() const { return git_folder_ ? git_folder_.get() : folder_.get(); }
    void complete_contents() const;

    int top_;
    Destination destination_;
    bool sets_owners_;

    // The folder that is being written in. Its time, and on the host its mode, are put back on leaving it.
    std::string folder_path_;
    sys::Fd folder_;
    struct stat folder_status_{};

    Entry entry_;
    std::string name_;
    std::string written_name_;  ///< On the host, a staging name, or empty while the file has none.
    sys::Fd git_folder_;        ///< Open if the staging name is in there.
    sys::Fd file_;
};

}  // namespace agentbox::trees
