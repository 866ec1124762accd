#include "cli/commands.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <agentbox/error.hpp>
#include <agentbox/job_names.hpp>
#include <nlohmann/json.hpp>

#include <map>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

// Nothing is imported from the current folder, where an agent may have written.
constexpr const char* launcher = R"(import sys
sys.path[:] = filter(None, sys.path)
try:
    from agentbox._commands import main
except ImportError as error:
    print(f"agentbox: {sys.executable} cannot import agentbox ({error}); set $AGENTBOX_PYTHON to one that can",
          file=sys.stderr)
    sys.exit(125)
sys.exit(main(int(sys.argv[1])))
)";

std::string find_python() {
    if (const char* given = ::secure_getenv("AGENTBOX_PYTHON"); given != nullptr && *given != '\0')
        return given;
    std::error_code missing;
    const auto beside = std::filesystem::read_symlink("/proc/self/exe", missing).parent_path() / "python3";
    return !missing && ::access(beside.c_str(), X_OK) == 0 ? beside.native() : "python3";
}

/// The settings go in a file in memory, since they may hold a secret and be long.
[[noreturn]] void become_python(const std::string& settings) {
    const int file = ::memfd_create("settings", 0);
    std::array<std::string, 4> arguments{find_python(), "-c", launcher, std::to_string(file)};
    const std::array<char*, 5> argv{arguments[0].data(), arguments[1].data(), arguments[2].data(),
                                    arguments[3].data()};
    if (file >= 0 && write_to(file, settings) && ::lseek(file, 0, SEEK_SET) == 0)
        ::execvp(argv[0], argv.data());
    throw HostError{fmt::format("cannot run {}: {}; set $AGENTBOX_PYTHON to an interpreter that has agentbox",
                                printable(arguments[0]), std::generic_category().message(errno))};
}

std::string check_size(const std::string& text) try {
    return parse_size(text).bytes == 0 ? "it is zero" : "";
} catch (const PolicyError& error) {
    return error.what();
}

}  // namespace

PythonCommands::PythonCommands(CLI::App& app, PolicyFlags& policy, RecordingFlags& recording)
    : policy_{policy},
      recording_{recording},
      mcp_{app.add_subcommand("mcp", "Offer one session to an MCP client, on standard input and output")},
      serve_{app.add_subcommand("serve", "Run calls for other hosts; its token comes from $AGENTBOX_TOKEN")} {
    const auto count = [&](const char* flag, int& to, int least, const char* help) {
        serve_->add_option(flag, to, help)->type_name("N")->check(CLI::Range(least, 100'000).description(""));
    };
    serve_->add_option("--listen", listen_, "By default " + listen_)->type_name("ADDRESS:PORT");
    auto* certificate = serve_->add_option("--tls-cert", certificate_, "Speak TLS, with this chain");
    auto* key = serve_->add_option("--tls-key", key_, "Its private key");
    certificate->type_name("PEM")->check(refuse_empty)->needs(key);
    key->type_name("PEM")->check(refuse_empty)->needs(certificate);
    serve_->add_flag("--insecure", insecure_, "Listen beyond loopback without TLS")->excludes(certificate);
    serve_
        ->add_option("--tenant-token", tenant_tokens_,
                     "Also take the token in that variable, for that tenant alone")
        ->type_name("TENANT=VARIABLE")
        ->allow_extra_args(false);
    serve_->add_flag("--once", once_, "Exit after one call or session");
    count("--parallel", parallel_, 1, "Calls at once; by default, two for each core");
    count("--queue", queue_, 0, "Calls that may wait; by default 1024");
    count("--sessions", sessions_, 0, "Sessions at once; by default 64");
    serve_->add_option("--max-body", max_body_, "The largest request; by default " + max_body_)
        ->type_name("SIZE")
        ->check(check_size);
    for (auto* each : {mcp_, serve_}) {
        add_preload(*each, preload_);
        policy.add_to(*each);
        recording.add_records_to(*each);
    }
}

bool PythonCommands::was_chosen() const {
    return mcp_->parsed() || serve_->parsed();
}

void PythonCommands::run() const {
    const Options options = recording_.to_options();
    const Job named = recording_.named({});
    std::map<std::string, std::string> names;
    for (const auto& name : detail::job_names) {
        if (!name.is_tool()) names[name.key] = named.*name.in_job;
    }
    const auto& log = options.audit_log;
    const nlohmann::json settings{
        {"command", mcp_->parsed() ? "mcp" : "serve"},
        {"policy", policy_.to_policy().to_json()},
        {"preload", preload_},
        {"audit_log",
         {{"path", log.path},
          {"key", log.key},
          {"content", log.content == AuditLog::Content::hashes ? "hashes" : "full"},
          {"rotate_at", log.rotate_at.bytes}}},
        {"webhook",
         {{"url", options.webhook.url}, {"secret", options.webhook.secret}, {"ca", options.webhook.ca}}},
        {"syslog", !options.syslog.empty()},
        {"names", names},
        {"serve",
         {{"listen", listen_},
          {"tls_cert", certificate_},
          {"tls_key", key_},
          {"insecure", insecure_},
          {"tenant_tokens", tenant_tokens_},
          {"once", once_},
          {"parallel", parallel_},
          {"queue", queue_},
          {"sessions", sessions_},
          {"max_body", parse_size(max_body_).bytes}}}};
    become_python(settings.dump());
}

}  // namespace agentbox::cli
