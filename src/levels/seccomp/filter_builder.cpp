#include "levels/seccomp/filter_builder.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels::seccomp {
namespace {

scmp_arg_cmp for_libseccomp(const Condition& condition) {
    const auto [argument, kind, value, mask] = condition;
    if (mask != Condition{}.mask) return {argument, SCMP_CMP_MASKED_EQ, mask, value};
    if (kind == Condition::Kind::greater) return {argument, SCMP_CMP_GT, value, 0};
    return {argument, kind == Condition::Kind::equal ? SCMP_CMP_EQ : SCMP_CMP_NE, value, 0};
}

void check_seccomp(int result, std::string_view what) {
    errno = -result;
    sys::check(result, "compile the seccomp filter ({})", what);
}

}  // namespace

int number_of(std::string_view name) {
    return ::seccomp_syscall_resolve_name(std::string{name}.c_str());
}

Filter::Filter(Action otherwise)
    : context_{::seccomp_init(otherwise), ::seccomp_release}, otherwise_{otherwise} {
    check_seccomp(context_ ? 0 : -ENOMEM, "start");
    // Other ABIs, such as i386 and x32, number the calls differently.
    check_seccomp(::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "ABIs");
}

void Filter::add(Action action, std::string_view names, const Conditions& conditions) {
    std::vector<scmp_arg_cmp> tests;
    std::ranges::transform(conditions, std::back_inserter(tests), for_libseccomp);
    for (const auto name : sys::split(names, " ")) {
        const int number = number_of(name);
        if (number < 0 || by_number_[number]) continue;
        if (conditions.empty()) {
            by_number_[number] = action;
            continue;
        }
        check_seccomp(::seccomp_rule_add_array(context_.get(), action, number, tests.size(), tests.data()),
                      name);
    }
}

std::string Filter::to_bpf() const {
    const sys::Fd file{sys::check(::memfd_create("filter", MFD_CLOEXEC), "make room for the seccomp filter")};
    check_seccomp(::seccomp_export_bpf(context_.get(), file.get()), "export");
    sys::check(::lseek(file.get(), 0, SEEK_SET), "read the seccomp filter");
    return search_by_number(by_number_, otherwise_, ::seccomp_arch_native()) + sys::read_all(file.get());
}

}  // namespace agentbox::levels::seccomp
