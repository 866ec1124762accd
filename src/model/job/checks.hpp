#pragma once

#include <string>

#include <agentbox/job.hpp>

// Each throws a PolicyError that names the field.
namespace agentbox::jobs {

void check_names(const Job& job);
void check_job(const Job& job, const Policy& policy);

/// The same files under their normal names.
Files checked_files(Files files, const Limits& limits);

/// Whether `name` is one of the files, a folder of one, or inside one.
bool collides(const Files& files, const std::string& name);

}  // namespace agentbox::jobs
