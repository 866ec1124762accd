/* Streams a call's output through poll(), and then keeps a variable in a session.
 * cc main.c $(pkg-config --cflags --libs agentbox) */

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <agentbox/agentbox.h>

static void check(agentbox_error* error) {
    if (error == NULL) return;
    fprintf(stderr, "%s\n", agentbox_error_message(error));
    agentbox_error_free(error);
    exit(1);
}

/* Prints what has arrived, and returns whether the call has ended. */
static int print_events(agentbox_operation* call) {
    for (;;) {
        agentbox_value* value = NULL;
        const int event = agentbox_next(call, 0, &value);
        if (event == AGENTBOX_STDOUT) {
            size_t size = 0;
            const char* bytes = agentbox_value_bytes(value, "", &size);
            fwrite(bytes, 1, size, stdout);
        }
        agentbox_value_free(value);
        if (event == AGENTBOX_NOTHING || event == AGENTBOX_DONE) return event == AGENTBOX_DONE;
    }
}

static void stream(agentbox_sandbox* box, const char* source) {
    agentbox_request* job = agentbox_request_new("{\"on_stdout\": true}");
    agentbox_request_set_text(job, "source", source);
    agentbox_operation* call = agentbox_run(box, job);
    agentbox_request_free(job);

    agentbox_poller* poller = NULL;
    check(agentbox_poller_new(&poller));
    check(agentbox_poller_watch(poller, call, 1));
    struct pollfd watched = {agentbox_poller_descriptor(poller), POLLIN, 0};
    while (!print_events(call)) {
        const uint64_t* tokens = NULL; /* With more calls, these say which to read. */
        size_t count = 0;
        poll(&watched, 1, -1);
        check(agentbox_poller_take(poller, &tokens, &count));
    }
    agentbox_poller_free(poller);

    agentbox_value* result = NULL;
    check(agentbox_finish(call, &result));
    printf("%s; refused: %s\n", agentbox_value_bytes(result, "summary", NULL),
           agentbox_value_number(result, "violations", 0) > 0
               ? agentbox_value_bytes(result, "violations/0/target", NULL)
               : "nothing");
    agentbox_value_free(result);
}

static void step(agentbox_session* session, const char* source) {
    agentbox_request* job = agentbox_request_new(NULL);
    agentbox_request_set_text(job, "source", source);
    agentbox_value* result = NULL;
    check(agentbox_finish(agentbox_session_run(session, job), &result));
    fputs(agentbox_value_bytes(result, "stdout", NULL), stdout);
    agentbox_value_free(result);
    agentbox_request_free(job);
}

int main(void) {
    agentbox_sandbox* box = NULL;
    check(agentbox_finish_sandbox(agentbox_open("{\"limits\": {\"memory\": \"256MiB\"}}", NULL), &box));
    stream(box, "print(6 * 7); open('/etc/motd', 'w')");

    agentbox_session* session = NULL;
    check(agentbox_finish_session(agentbox_session_open(box, NULL), &session));
    step(session, "total = 40");
    step(session, "print('total:', total + 2)");
    agentbox_session_free(session);
    agentbox_sandbox_free(box);
    return 0;
}
