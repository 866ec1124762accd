#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/sys/file_transaction.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {

/// Writes a cell's files and folders under a folder of the host, as part of a transaction.
class FileWriter {
public:
    struct File {
        std::string path;
        std::string_view bytes;  ///< The contents, or a link's target.
        std::uint32_t mode = 0644;
        bool is_link = false;
    };

    enum class Owner : bool { caller, folder };

    /// Names the staging folder. The same files give the same name, so a retry clears what a killed attempt
    /// left. Include the files that are already in place.
    static std::string staging_name_for(const std::vector<File>& files);

    /// `owner` says who owns new files. The references must outlive this.
    FileWriter(int top, std::string staging_name, std::vector<File> files,
               const std::map<std::string, std::uint32_t>& folder_modes, Owner owner);

    /// Writes every file to the staging folder, without touching the host's files. A file that replaces
    /// another is flushed to disk; with `flushes_all`, every file is.
    void stage(bool flushes_all);

    /// Puts a file in place, and returns where the one that it replaced now is.
    std::optional<sys::FileTransaction::Slot> place(std::size_t number, bool replaces);

    /// Makes a folder and any missing parents.
    void make_folder(const std::string& path);

    /// Removes from the host's folder the permissions that the cell removed from it.
    void narrow_folder(const std::string& path, std::uint32_t mode);

    [[nodiscard]] const std::vector<File>& files() const { return files_; }
    [[nodiscard]] sys::FileTransaction& transaction() { return transaction_; }

private:
    void give_to_owner(int folder, const std::string& name, const struct stat& like) const;

    int top_;
    std::vector<File> files_;
    const std::map<std::string, std::uint32_t>& folder_modes_;
    Owner owner_;
    sys::FileTransaction transaction_;
    std::vector<sys::FileTransaction::Slot> slots_;
};

}  // namespace agentbox::overlay
