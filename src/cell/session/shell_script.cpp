#include "cell/session/shell_script.hpp"

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

// Everything is on one line, so that an error names the command's own line, as under bash -c. Nothing forks,
// so that it works at the limit of processes.
namespace agentbox::cell::session::shell_script {
namespace {

/// The variables that bash keeps for itself.
constexpr std::string_view own_variables =
    "BASH BASHOPTS BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 BASH_CMDS BASH_COMMAND "
    "BASH_EXECUTION_STRING BASH_LINENO BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL BASH_TRAPSIG "
    "BASH_VERSINFO BASH_VERSION COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME GROUPS "
    "HISTCMD "
    "LINENO PIPESTATUS PPID PWD RANDOM SECONDS SHELLOPTS SRANDOM UID _";

std::string as_word(std::string_view text) {
    std::string word = "$'";
    for (const char letter : text) {
        const auto byte = static_cast<unsigned char>(letter);
        const bool is_plain = byte >= ' ' && byte < 0x7F && letter != '\'' && letter != '\\';
        word += is_plain ? std::string{letter} : sys::format("\\{:03o}", byte);
    }
    return word + "'";
}

std::string assignment(std::string_view name, std::string_view value) {
    return sys::format("__agentbox_{}={}; ", name, as_word(value));
}

/// Puts the names of the user's variables in __agentbox_names.
std::string list_variables() {
    std::string all;
    for (const char letter : std::string_view{"ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"})
        all += sys::format(R"( "${{!{}@}}")", letter);
    return "__agentbox_names=(); for __agentbox_name in" + all +
           "; do [[ ${__agentbox_own[$__agentbox_name]-} || $__agentbox_name == __agentbox_* ]] || "
           R"(__agentbox_names+=("$__agentbox_name"); done; )";
}

/// The first script is the same for the same state. The second has what bash changes by itself, and the
/// arrays that have been declared but not yet set.
std::string save_state() {
    return R"(builtin set +e; builtin eval "$__agentbox_undo"; builtin eval "$__agentbox_list"; { )"
           R"(builtin printf '__agentbox_folder=%q\n' "${PWD-.}"; )"
           R"(((${#__agentbox_names[@]} == 0)) || builtin declare -p -- "${__agentbox_names[@]}"; )"
           R"(for ((__agentbox_at = ${#DIRSTACK[@]} - 1; __agentbox_at > 0; --__agentbox_at)); do )"
           R"(builtin printf 'builtin pushd -n -- %q\n' "${DIRSTACK[__agentbox_at]}"; done; )"
           R"((($# == 0)) || { builtin printf 'builtin set --'; builtin printf ' %q' "$@"; builtin echo; }; )"
           R"(builtin alias -p; builtin umask -p; builtin declare -f; builtin shopt -p; builtin set +o; )"
           R"(builtin printf '\0'; builtin declare -Ap; builtin printf '\0'; )"
           R"(} 1<>"$__agentbox_state" 2>/dev/null; )";
}

/// Enters a folder and leaves $OLDPWD as it is now. `otherwise` runs if that fails.
std::string enter(std::string_view folder, std::string_view otherwise) {
    return sys::format(
        R"(__agentbox_old=${{OLDPWD-}}; builtin cd -- {} || {{ {} }}; OLDPWD=$__agentbox_old; )", folder,
        otherwise);
}

/// A command that was meant for one folder must not run in another.
std::string enter_own_folder(const Request& request, std::string_view folder) {
    return enter(
        folder, sys::format(R"(builtin printf 'agentbox: the command was not run, because the folder %q has )"
                            R"(gone. The shell is now in %q.\n' {0} {1} >|{2}; builtin cd -- {1}; )"
                            R"(__agentbox_code=1; builtin continue;)",
                            folder, as_word(request.usual_folder), as_word(request.errors)));
}

/// Sets $? with a function that removes itself.
std::string set_status(std::string_view status) {
    return sys::format(
        "__agentbox_last() {{ builtin unset -f __agentbox_last; builtin return {}; }}; "
        "__agentbox_last && :; ",
        status);
}

/// Bash has one trap for EXIT. This runs before each of a command's parts, and puts ours back in front of one
/// that the last part has set.
std::string keep_exit_trap() {
    return R"({ if [[ ${__agentbox_has_trapped-} ]]; then __agentbox_old=$(builtin trap -p EXIT); )"
           R"x([[ $__agentbox_old == *__agentbox_* ]] || { \eval "__agentbox_names=($__agentbox_old)"; )x"
           R"(builtin trap "$__agentbox_exit${__agentbox_names[2]-}" EXIT; }; fi; )"
           R"(__agentbox_has_trapped=; [[ $BASH_COMMAND != *trap* ]] || __agentbox_has_trapped=1; } 2>/dev/null)";
}

std::string restore_state(const Request& request) {
    std::string text;
    if (request.files_were_replaced)  // Then the shell may have other state.
        text +=
            "builtin unset -f $(builtin compgen -A function); builtin unalias -a; builtin dirs -c; builtin "
            "set --; ";
    // A function may have been defined with extended patterns on, and with aliases already expanded.
    return text +
           R"(builtin eval "$__agentbox_list"; builtin unset -n "${__agentbox_names[@]}"; )"
           R"(builtin unset -v "${__agentbox_names[@]}"; builtin shopt -s extglob; builtin shopt -u expand_aliases; )"
           "builtin eval " +
           as_word(request.state_to_restore) + "; " + enter_own_folder(request, R"("$__agentbox_folder")");
}

/// With job control, `kill %1` also ends what the job has started, such as npm's server. But bash then
/// reports each job that ends, so it is on only for a command that may start one and does not wait.
bool wants_job_control(std::string_view command) {
    std::string rest;  // Roughly, what is not quoted.
    for (char quote = 0; const char letter : command) {
        if (quote == 0 && (letter == '"' || letter == '\'')) {
            quote = letter;
        } else if (quote == 0) {
            rest += letter;
        } else if (letter == quote || letter == '\n') {
            quote = 0;
        }
    }
    for (const auto* other : {"&&", ">&", "<&", "&>", "|&"}) rest = sys::replace_all(rest, other, "");
    return rest.find('&') != std::string::npos &&
           std::ranges::count(sys::split(rest, " \t\n;&|()"), "wait") == 0;
}

}  // namespace

/// With a socket for its input, bash would take itself for a remote shell and read .bashrc.
std::vector<std::string> arguments() {
    return {"bash", "--norc", "-c", R"(read -r; read -rN "$REPLY"; eval "unset REPLY; $REPLY")"};
}

std::string loop(int socket) {
    // Bash saves a redirected descriptor as 10, closed on exec, and a copy of that is closed on exec too.
    std::string text = sys::format("{{ exec {}>&10; }} </dev/null; exec </dev/null; ", socket);
    text += "builtin shopt -s expand_aliases; declare -A __agentbox_own=(";
    for (const auto name : sys::split(own_variables, " ")) text += sys::format("[{}]=1 ", name);
    text += "); " + assignment("list", list_variables()) + assignment("save", save_state()) +
            assignment("token", "");
    text += assignment(
        "exit",
        R"({ __agentbox_status=$?; [[ ! ${__agentbox_runs-} ]] || builtin eval "$__agentbox_save"; )" +
            set_status("$__agentbox_status") + "} 2>/dev/null; ");
    text += R"(builtin trap "$__agentbox_exit" EXIT; )";

    // At a timeout, this leaves the rest of the command. No trap can leave a function's callers, and under
    // set -e the shell is exiting already. Then init starts another.
    const auto on_stop = as_word(
        "if [[ ! ${__agentbox_runs-} ]]; then :; elif [[ ${BASH_SOURCE+x}${FUNCNAME+x} || $- == *e* ]]; then "
        R"(__agentbox_runs=; builtin eval "$__agentbox_save"; builtin exit; else builtin continue 9999; fi)");
    text += sys::format(
        R"(while {{ __agentbox_status=$?; __agentbox_runs=; __agentbox_old=$-; builtin set +x; }} 2>/dev/null; )"
        R"(\exec </dev/null >/dev/null 2>&1; [[ $__agentbox_old != *x* ]] || builtin set -x; )"
        R"([[ ! $__agentbox_token ]] || {{ builtin eval "$__agentbox_save"; )"
        R"(builtin printf '%s %s\n' "$__agentbox_token" "${{__agentbox_code:-$__agentbox_status}}" >&{0}; }}; )"
        R"(builtin trap {1} RTMAX; )"
        R"(TMOUT= IFS=' ' builtin read -ru {0} __agentbox_token __agentbox_at __agentbox_size && )"
        R"([[ $__agentbox_token == step-* ]] && )"
        R"(LC_ALL=C builtin read -ru {0} -N "$__agentbox_at" __agentbox_request && )"
        R"(LC_ALL=C builtin read -ru {0} -N "$__agentbox_size" __agentbox_command; )"
        R"(do \eval "$__agentbox_request"; done; builtin exit "$__agentbox_status")",
        socket, on_stop);
    return sys::format("{}\n{}", text.size(), text);
}

std::string encode(const Request& request) {
    std::string text = assignment("state", request.state) + assignment("code", "") + assignment("undo", "");
    const auto undo = [&](std::string_view script) { text += "__agentbox_undo+=" + as_word(script) + "; "; };
    if (request.files_were_replaced) text += "builtin hash -r; builtin jobs; ";
    if (!request.state_to_restore.empty()) {
        text += restore_state(request);
    } else if (request.files_were_replaced) {
        text += "[[ . -ef ${PWD-.} ]] || { " + enter_own_folder(request, R"("$PWD")") + "}; ";
    }
    if (!request.cwd.empty()) {
        text += "__agentbox_folder=${PWD-.}; " +
                enter(as_word(request.cwd), sys::format("__agentbox_code={}; builtin continue;", bad_cwd));
        undo(enter(R"("$__agentbox_folder")", ":;"));
    }
    if (wants_job_control(request.command))
        text += "[[ $- == *m* ]] || { builtin set -m; __agentbox_undo+='builtin set +m; '; }; ";
    if (request.command.find("trap") != std::string::npos &&
        request.command.find("DEBUG") == std::string::npos) {
        text += "builtin trap " + as_word(keep_exit_trap()) + " DEBUG; ";
        undo("builtin trap - DEBUG; ");
    }
    // Under set -a, the command itself would be exported. The inner loop takes a stray break.
    text += R"(builtin export -n "${!__agentbox_@}"; for __agentbox_runs in 1; do )";
    text += sys::format(R"(\exec <{} >|{} 2>|{} || builtin exit 126; {{ {}}} 2>/dev/null; )",
                        as_word(request.input), as_word(request.output), as_word(request.errors),
                        set_status(std::to_string(request.last_status)));
    for (const std::string_view variable : request.environment) {
        const auto equals = variable.find('=') + 1;
        text += sys::format("{}{} ", variable.substr(0, equals), as_word(variable.substr(equals)));
    }
    text += R"(\eval -- "$__agentbox_command"; done)";
    // Reading no bytes would leave the last command in the variable.
    const std::string_view command = request.command.empty() ? std::string_view{" "} : request.command;
    return sys::format("{} {} {}\n{}{}", request.token, text.size(), command.size(), text, command);
}

}  // namespace agentbox::cell::session::shell_script
