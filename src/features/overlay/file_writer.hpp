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
        std::string_view bytes;  ///< A link's target.
        std::uint32_t mode = 0644;
        bool is_link = false;
    };

    enum class Owner : bool { caller, folder };

    /// The same for the same files, so that trying again clears away what a killed attempt left. Give it
    /// those that are in place already too.
    static std::string staging_name_for(const std::vector<File>& files);

    /// `owner` is of new files. The references must outlive this.
    FileWriter(int top, std::string staging_name, std::vector<File> files,
               const std::map<std::string, std::uint32_t>& folder_modes, Owner owner);

    /// Writes every file's contents in full, and touches none of the host's. With `flushes_all`, new files
    /// reach the disk too, and not only those that replace one.
    void stage(bool flushes_all);

    /// Puts a file in place, and returns where the one that it replaced now is.
    std::optional<sys::FileTransaction::Slot> place(std::size_t number, bool replaces);

    /// With those on the way to it.
    void make_folder(const std::string& path);

    /// Takes from the host's folder the permissions that the cell took from it.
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
