// native.so: makes the host's interpreter a template, which builds cells and forks for each call.

#include "cell/init/init.hpp"
#include "helpers/python_template/native.hpp"

extern "C" AGENTBOX_API void agentbox_serve(PyObject* hooks, PyObject* /*type*/, PyObject* /*value*/,
                                            PyObject* /*traceback*/) {
    using namespace agentbox;
    cell::ChannelFromTemplate spawner{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::run_and_exit(spawner, [&] {
        languages::prepare_interpreter(hooks);
        const auto run_in_fork = [hooks](cell::Worker& worker) {
            languages::resume_after_fork(hooks);
            languages::run_call(hooks, worker);
        };
        cell::serve_cells(spawner, languages::prepare_to_fork(hooks), {.worker_main = run_in_fork});
    });
}
