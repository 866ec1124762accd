#include "host/local/local_execution.hpp"

#include <algorithm>

#include "base/sys/path.hpp"
#include "host/local/file_inbox.hpp"
#include "host/local/folder_writer.hpp"

namespace agentbox::host {

void CompilationCache::share(Program& program, const Files& files, std::uint64_t backend_id) {
    constexpr std::size_t most_kept = 8;
    if (!program.compile) return;

    std::string key;  // Covers every input of the compiler.
    protocol::Writer writer{key};
    writer.put(backend_id);
    writer.put(program.compile->cell);
    writer.put(program.compile->start.argv);
    writer.put(program.compile->start.environment);
    writer.put(program.compile->timeout.value_or(Duration::max()).count());
    writer.put(program.compile->user);
    writer.put(program.source_file);
    writer.put(program.source);
    for (const auto& [name, content] : files) {
        if (std::ranges::any_of(unread_,
                                [&name = name](const auto& each) { return sys::is_within(name, each); }))
            continue;
        writer.put(name);
        writer.put(content.size());
        key += content;
    }

    const std::lock_guard lock{mutex_};
    const auto same = std::ranges::find_if(recent_, [&](const auto& each) { return each.first == key; });
    if (same != recent_.end()) {
        program.compilation = same->second;
        recent_.erase(same);
    }
    recent_.emplace_front(std::move(key), program.compilation);
    if (recent_.size() > most_kept) recent_.pop_back();
}

LocalExecution::LocalExecution(const LocalBackend& backend, PlannedJob planned,
                               std::shared_ptr<const SecretValues> secrets)
    : Execution{std::move(planned.job)},
      backend_{backend},
      program_{std::move(planned.program)},
      secrets_{std::move(secrets)} {}

LocalExecution::~LocalExecution() {
    // If the compilation is unfinished, the next call that shares it compiles instead.
    if (is_compiling_) program_.compilation->is_under_way = false;
}

void LocalExecution::compile_as(Execution& other, const std::shared_ptr<const void>& its_backend) {
    auto* local = dynamic_cast<LocalExecution*>(&other);
    if (local == nullptr) return;
    program_.compile = std::move(local->program_.compile);
    compiler_backend_ = &local->backend_;
    compiler_backend_owner_ = its_backend;
}

bool LocalExecution::may_begin() const {
    return !program_.compilation || !program_.compilation->is_under_way;
}

void LocalExecution::begin(CallChannel& caller, ViolationCollector& violations) {
    caller_ = &caller;
    violations_ = &violations;
    for (const auto* recipe : program_.caches) {
        if (auto build = backend_.cache_builder().start_unless_built(*recipe))
            cache_builds_.push_back(std::move(build));
    }
    if (!program_.compilation) return;
    if (program_.compile) violations.set_limits(backend_.planner().policy(), program_.compile->timeout);
    is_compiling_ = program_.compilation->is_under_way = !program_.compilation->result;
    for (const auto& attempt : program_.compilation->attempts) violations.add(attempt);
}

void LocalExecution::report_limit(protocol::Rule limit) {
    // A step that its own clock did not stop has timed out with its session.
    if (limit == protocol::Rule::timeout && is_step() && run_ &&
        run_->evidence().stop_reason != Outcome::timeout)
        limit = protocol::Rule::session_lifetime;
    violations_->add(violations::limit_hit(limit));
}

Stage& LocalExecution::stage() {
    return is_compiling_ && program_.compile ? *program_.compile : program_.run;
}

std::optional<Result> LocalExecution::advance() {
    while (true) {
        if (!run_) {
            if (caller_->cancelled()) return cancelled_result();
            if (!await_caches()) return std::nullopt;
            const auto* compiler = program_.compilation ? program_.compilation->result.get() : nullptr;
            if (compiler != nullptr && !compiler->ok()) return compile_failure(*compiler);
        }
        if (!run_ && !start_run()) return std::nullopt;
        if (run_) run_->advance();
        if (!run_ || !run_->has_ended()) return std::nullopt;

        Result result = conclude(*run_, stage());
        end_run();
        if (!is_compiling_) return result;
        // Only this call was cancelled, so the others that share the compilation must not get that result.
        if (result.outcome == Outcome::cancelled) return compile_failure(result);
        Compilation& compilation = *program_.compilation;
        if (compilation.keep) compilation.keep(result);
        compilation = {.result = std::make_unique<Result>(std::move(result)),
                       .attempts = violations_->attempts()};
        is_compiling_ = false;
    }
}

void LocalExecution::watch(sys::PollSet& events) {
    if (run_) run_->watch(events);
    if (waits_for_a_cache()) events.watch(cache_builds_.front()->fd(), POLLIN, [] {});
    // A step can end its session's run after the scheduler has advanced that run in the same iteration.
    const bool has_more_to_do =
        (run_ && run_->has_ended()) || (input_file_ && caller_->whole_input_size() > 0);
    if (has_more_to_do) events.wake_at(sys::Clock::now());
}

void LocalExecution::end(const Ending& /*ending*/) {
    end_run();
}

/// True once no cache is being built. No clock of the call's runs until then.
bool LocalExecution::await_caches() {
    for (; waits_for_a_cache(); cache_builds_.pop_front()) {
        if (!cache_builds_.front()->has_ended()) return false;
        cache_builds_.front()->throw_if_needed_and_failed();
    }
    for (const auto* recipe : std::exchange(program_.caches, {})) {
        if (!program_.compile || recipe->compiler_options.empty() || !recipe->is_built()) continue;
        auto& argv = program_.compile->start.argv;
        argv.insert(argv.begin() + 1, recipe->compiler_options.begin(), recipe->compiler_options.end());
    }
    return true;
}

bool LocalExecution::start_run() {
    auto cell = fill_input_file() ? take_cell(stage()) : nullptr;
    if (!cell) return false;
    violations_->set_limits(backend().planner().policy(), stage().timeout);
    send_input_file(*cell);
    auto redactor = prepare_cell(*cell, stage());
    if (!stage().user.empty()) cell->channel.post(protocol::RunAs{stage().user});
    run_started(
        run_.emplace(std::move(cell), stage(), job, uploads(), std::move(redactor), *caller_, *violations_));
    return true;
}

void LocalExecution::end_run() {
    if (run_) run_ended();
    run_.reset();
}

std::deque<Upload> LocalExecution::uploads() const {
    std::deque<Upload> list;
    if (!program_.source_file.empty())
        list.push_back({sys::join(program_.places.workspace, program_.source_file), program_.source});
    for (const auto& [name, bytes] : job.files)
        list.push_back({sys::join(program_.places.workspace, name), bytes});
    if (program_.compilation && program_.compilation->result) {
        for (const auto& [name, bytes] : program_.compilation->result->files)
            list.push_back({sys::join(program_.build_folder, name), bytes, {.mode = 0755}});
    }
    for (const auto& [path, entry] : program_.own_files) list.push_back({path, entry.bytes, entry.node});
    for (const auto& [path, entry] : first_files_) list.push_back({path, entry.bytes, entry.node});
    return list;
}

/// The size of this stage's input file, or 0 for none. Input that was given whole becomes a file, so that the
/// program can seek in it.
std::size_t LocalExecution::input_file_size() {
    const auto action = stage().start.action;
    const bool runs_code = action == protocol::Action::program || action == protocol::Action::python;
    return runs_code && !is_compiling_ ? caller_->whole_input_size() : 0;
}

/// Adds one piece per scheduler iteration, so that a large input delays no other call. True when done.
bool LocalExecution::fill_input_file() {
    if (input_file_size() == 0 || !backend_.planner().level().takes_descriptors) return true;
    if (!input_file_) input_file_.emplace();
    const auto piece = caller_->take_input(mebibytes(4).bytes);
    input_file_->add(piece.bytes);
    return piece.is_last;
}

void LocalExecution::send_input_file(Cell& cell) {
    if (auto file = std::exchange(input_file_, std::nullopt))
        return cell.channel.post(protocol::InputFile{}, protocol::descriptor_list(file->finish()));
    // A microVM makes the file in its own memory. If it has no room, or may make no such file, it gets a
    // stream.
    const auto size = input_file_size();
    if (size == 0 || size > job.limits.memory.value_or(gibibytes(1)).bytes / 4 ||
        backend_.planner().plan().cell.only_runtime)
        return;
    cell.channel.post(protocol::InputFile{.is_attached = false});
    while (input_file_size() > 0)
        cell.channel.post(protocol::Input{caller_->take_input(protocol::chunk_size).bytes});
}

Result LocalExecution::compile_failure(const Result& compiler) {
    const bool ran_to_its_end = compiler.exit_code || compiler.signal;
    Result result{.outcome = ran_to_its_end ? Outcome::compile_error : compiler.outcome,
                  .start_errno = compiler.start_errno,
                  .err = compiler.out + compiler.err,
                  .truncated = compiler.truncated,
                  .usage = compiler.usage,
                  .enforced = compiler.enforced};
    if (!ran_to_its_end && !result.start_errno)
        result.err += "agentbox: it was the compiler that was stopped\n";
    if (job.streams_stderr && !result.err.empty())
        caller_->deliver(OutputChunk{OutputChunk::err, result.err});
    return result;
}

std::function<void(Result&)> LocalCall::prepare_to_run(const Job& given, CompilationCache* compilations) {
    if (!backend().planner().policy().secrets.empty())
        set_secrets(backend().egress().fetch_secrets(detail::names_of(given)));
    if (compilations != nullptr) compilations->share(program(), job.files, backend().id());
    return program().run.cell.overlay.empty() ? nullptr : watch_overlay();
}

/// Records the overlay folder's current state. The returned function compares the cell's files with it.
std::function<void(Result&)> LocalCall::watch_overlay() {
    const auto source_pattern = program().source_file.empty() ? "" : "/" + program().source_file;
    auto baseline = std::make_shared<overlay::Baseline>(
        program().run.cell.overlay, backend().planner().plan().hide, job.limits.disk, source_pattern,
        backend().planner().plan().cell.usual_account().value_or(protocol::Account{}));
    Nodes nodes = baseline->first_files(program().places.workspace);
    for (const auto& [name, bytes] : job.files) nodes.erase(sys::join(program().places.workspace, name));
    set_first_files(std::move(nodes));
    overlay_tree_ = std::make_shared<overlay::Tree>();
    return [baseline = std::move(baseline), tree = overlay_tree_](Result& result) {
        set_changes(result, baseline->compare(std::move(*tree)));
        // A single call has no session for apply() to notify.
        if (result.changes) result.changes->common_versions.reset();
    };
}

std::unique_ptr<Cell> LocalCall::take_cell(Stage& stage) {
    if (!claim_) claim_ = backend().claim_cell(stage);
    if (!claim_->answered()) return nullptr;
    const auto claim = std::exchange(claim_, nullptr);
    // Fall back to a cold start, which is confined just as well. Result::enforced reports it.
    if (claim->failure && claim->failure->cause != protocol::Failure::Cause::busy && stage.start_if_cold) {
        stage.start = std::move(*stage.start_if_cold);
        stage.start_if_cold.reset();
        stage.cell.kind = protocol::CellKind::native;
        return take_cell(stage);
    }
    claim->throw_if_failed();
    return std::move(claim->cell);
}

std::unique_ptr<OutputRedactor> LocalCall::prepare_cell(Cell& cell, const Stage& stage) {
    // What is compiled may be shared with other calls, so a compiler gets no secret.
    const SecretValues none;
    backend().egress().connect(cell, stage, stage.is_compiler ? none : secrets());
    if (!stage.cell.writes.empty() && !stage.is_compiler) connect_writer(cell, stage);
    return backend().egress().make_redactor(secrets());
}

void LocalCall::connect_writer(Cell& cell, const Stage& stage) {
    const auto& folders = stage.cell.writes;
    // A person may be at work beside such a cell. Watching is too costly for a service's many cells.
    const bool shows_host_edits = backend().is_for_one_call() || stage.start.terminal;
    auto [ours, theirs] = sys::make_socket_pair();
    auto [overlays, their_overlays] = sys::make_socket_pair();
    cell.writer = std::make_shared<FolderWriter>(
        std::move(ours), shows_host_edits ? std::move(overlays) : sys::Fd{}, folders,
        WriteRules{protocol::HidePatterns{backend().planner().plan().hide},
                   job.limits.disk ? job.limits.disk->bytes : protocol::unlimited,
                   backend().egress().masker_maker(secrets()), shows_host_edits});
    cell.channel.post(protocol::ConnectWriter{},
                      protocol::descriptor_list(std::move(theirs), std::move(their_overlays)));
    for (const auto& folder : folders) cell.enforced.write.push_back(folder.at);
    cell.enforced.disk_covers_write = job.limits.disk.has_value();
}

Result LocalCall::conclude(CellRun& run, const Stage& stage) {
    Evidence evidence = run.evidence();
    add_memory_evidence(evidence, run.cell(), job.limits);
    Result result = run.take_result(evidence);
    for (const auto limit :
         limits_reached(result, evidence, run.cell(), backend().planner().policy(), WhichLimits::all))
        report_limit(limit);
    if (overlay_tree_ && !stage.is_compiler) *overlay_tree_ = run.returned_tree();
    run.move_files_to(result);
    return result;
}

}  // namespace agentbox::host
