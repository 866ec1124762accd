// one-call.so: has an image's interpreter, which is a cell's worker already, wait for that cell's call.
// cell/init/started_python.hpp is init's side. An image may have no library but libc.

#include "helpers/python_template/native.hpp"

extern "C" AGENTBOX_API void agentbox_serve(PyObject* hooks, PyObject* /*type*/, PyObject* /*value*/,
                                            PyObject* /*traceback*/) {
    using namespace agentbox;
    protocol::Channel<protocol::FromCell, protocol::ToTemplate> init{sys::Fd{protocol::helper_socket},
                                                                     protocol::Peer::trusted};
    protocol::run_and_exit(init, [&] {
        languages::prepare_interpreter(hooks);
        const auto plan = init.await();
        if (!plan) return;
        init.send(protocol::Ready{});
        cell::WorkerLink worker{std::get<protocol::CellPlan>(*plan), init.release().release(), true};
        try {
            languages::run_call(hooks, worker);
        } catch (const std::exception& error) {
            worker.fail(protocol::to_failure(error));
        }
    });
}
