#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"

// The messages between the host and agentbox-git, which reads a cell's ignore files and git objects so that
// the host does not. Each helper does one of two jobs, and may send Failure in place of any message.
//
//   to the helper:    MatchIgnores  (IgnoreFile | IgnoreQuery)*
//   from the helper:  IgnoreAnswer for each query
//
//   to the helper:    CheckObjects
//   from the helper:  (UnusableObject | NewCommit | RecordedFile)*  ObjectsChecked
namespace agentbox::protocol {

/// The helper finds the user's own file of ignore rules, which gets the number 0.
struct MatchIgnores {
    std::string home;
    std::string config_home;        ///< $XDG_CONFIG_HOME, or its default.
    std::string global_config;      ///< $GIT_CONFIG_GLOBAL.
    std::string repository_config;  ///< The host's, and never a cell's.
    AGENTBOX_FIELDS(home, config_home, global_config, repository_config)
};

/// Gets the next number.
struct IgnoreFile {
    std::string text;
    AGENTBOX_FIELDS(text)
};

/// Asks about one path, whose folder is not ignored.
struct IgnoreQuery {
    struct File {
        std::uint32_t number = 0;
        std::uint32_t skipped = 0;  ///< The bytes of the path that lead to the folder of the rules.
        AGENTBOX_FIELDS(number, skipped)
    };
    std::string path;         ///< A folder's ends with a slash.
    std::vector<File> files;  ///< A later one overrides an earlier one.
    AGENTBOX_FIELDS(path, files)
};

struct IgnoreAnswer {
    bool is_ignored = false;
    AGENTBOX_FIELDS(is_ignored)
};

/// The folders in CheckObjects::scratch. Both are laid out as .git/objects is.
inline constexpr const char* cell_objects = "cell";
inline constexpr const char* checked_objects = "checked";

inline constexpr std::size_t sha1_size = 20;
inline constexpr std::size_t sha256_size = 32;

/// OpenSSL's name for the hash that gives ids of this size.
inline const char* git_hash_algorithm(std::size_t id_size) {
    return id_size == sha1_size ? "SHA1" : "SHA256";
}

/// A version of a file in a new commit or in the index.
struct RecordedFile {
    std::string path;        ///< In the working tree.
    std::uint32_t mode = 0;  ///< 0 if the commit deletes it.
    std::string id{};
    bool is_current = false;  ///< It is staged, or the cell's HEAD has it from a new commit.
    AGENTBOX_FIELDS(path, mode, id, is_current)
};

/// Asks for all the objects that the roots need and the host lacks, each checked against its id. Ids are in
/// hex.
struct CheckObjects {
    struct Root {
        enum class Kind : std::uint8_t {
            branch,  ///< It must be a commit.
            other_ref,
            staged,  ///< It must be a blob.
            logged,  ///< Its commits are not listed, and it may be unusable.
        };
        std::string id;
        Kind kind = Kind::branch;
        AGENTBOX_FIELDS(id, kind)
    };
    std::string scratch;
    std::string host_objects;  ///< Empty for a repository that the cell has made.
    std::uint32_t id_size = sha1_size;
    std::uint64_t input_bytes = 0;
    std::vector<std::string> host_tips{};
    std::vector<Root> roots{};
    std::string head_before{};  ///< The commit that the cell began from, if any.
    std::string head_after{};
    std::vector<RecordedFile> staged{};  ///< Those that `head_after` lacks are sent back.
    AGENTBOX_FIELDS(scratch, host_objects, id_size, input_bytes, host_tips, roots, head_before, head_after,
                    staged)
};

struct UnusableObject {
    std::string id;
    AGENTBOX_FIELDS(id)
};

struct NewCommit {
    std::string id;
    std::string author;
    std::string subject;
    AGENTBOX_FIELDS(id, author, subject)
};

struct ObjectsChecked {
    AGENTBOX_FIELDS()
};

using ToGitHelper = std::variant<MatchIgnores, IgnoreFile, IgnoreQuery, CheckObjects>;
using FromGitHelper =
    std::variant<Failure, IgnoreAnswer, UnusableObject, NewCommit, RecordedFile, ObjectsChecked>;

/// Whether the text is `size` bytes in lower-case hex.
inline bool is_git_id(std::string_view text, std::size_t size) {
    return text.size() == 2 * size && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace agentbox::protocol
