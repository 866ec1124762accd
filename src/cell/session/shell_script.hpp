#pragma once

#include <string>
#include <vector>

// The text that init sends a session's bash.
//
// The shell has a socket, which no program inherits. It runs a loop that reads a request from there,
// evaluates the command with the step's own streams, and answers with the line "TOKEN STATUS". Nothing is
// looked for in the command's output. Bash cannot receive a descriptor, so the streams are named pipes.
// Before it answers or exits, the shell writes its state to another, as two scripts that each end in a NUL.
namespace agentbox::cell::session::shell_script {

/// The status in an answer if the step's own folder cannot be entered.
inline constexpr unsigned bad_cwd = 256;

std::vector<std::string> arguments();

/// The first thing to send. It moves the socket from standard input to this descriptor.
std::string loop(int socket);

struct Request {
    std::string token;
    std::string command;
    std::string input;  ///< These four are paths.
    std::string output;
    std::string errors;
    std::string state;
    unsigned last_status = 0;  ///< For $?.

    std::string state_to_restore{};  ///< For a new shell, or after a rollback.
    std::string usual_folder{};      ///< Where the shell goes if its own has gone.
    bool files_were_replaced = false;

    std::string cwd{};  ///< These two are for this command only.
    std::vector<std::string> environment{};
};

std::string encode(const Request& request);

}  // namespace agentbox::cell::session::shell_script
