#pragma once

#include <sys/stat.h>

#include <functional>
#include <map>
#include <string>

#include "base/trees/tree_messages.hpp"

namespace agentbox::trees {

/// Those of an open file or folder for which is_carried_attribute holds.
std::vector<Attribute> attributes_of(int file);

/// Reads files, which may be hostile and may be changing, into a Sink. It follows no link, and passes over
/// sockets and devices. Throws std::system_error.
class Packer {
public:
    enum class Choice : std::uint8_t {
        take,
        leave,
        take_if_not_empty,  ///< A folder is taken only if something in it is. Anything else is left.
    };

    struct Options {
        bool is_layer = false;  ///< The files are a layer of overlayfs, with its marks for what is removed.
        /// Sees each entry before it is taken, and may change its owner, mode and time.
        std::function<Choice(Entry& entry)> choose{};
        std::string left_out{};  ///< Is removed from each text file of up to 1 MiB.
    };

    Packer(Sink& sink, Options options) : sink_{sink}, options_{std::move(options)} {}

    /// Adds `name` in the open `folder`, with all that is in it, under `path`.
    void add(int folder, const std::string& name, const std::string& path);

    /// Adds all that is in an open folder, under `path`.
    void add_contents(int folder, const std::string& path);

private:
    void add_folder(int parent, const std::string& name, Entry entry, Choice choice);
    void add_file(int folder, const std::string& name, Entry entry);
    bool try_adding_without_text(int file, Entry entry);
    void add_extent(int file, Extent extent, const std::string& path);
    void emit(const Entry& entry);

    Sink& sink_;
    Options options_;
    std::vector<Entry> awaiting_contents_;
    std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
    std::string buffer_;
};

}  // namespace agentbox::trees
