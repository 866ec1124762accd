/* Makes many calls of several kinds, and prints what the process holds before and after.
 * usage: many_calls COUNT [leak]    With "leak", it keeps some results, to show that the figures would tell.
 */

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <agentbox/agentbox.h>

static void require(int condition, const char* what) {
    if (condition) return;
    fprintf(stderr, "%s\n", what);
    exit(1);
}

static void check(agentbox_error* error) {
    require(error == NULL, agentbox_error_message(error));
}

static int entries_of(const char* path) {
    DIR* folder = opendir(path);
    int count = 0;
    for (const struct dirent* entry; (entry = readdir(folder)) != NULL;) count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

/* Waits for the last cells and threads to go, which leaves this thread, the library's and `descriptors`. */
static void print_holdings(int descriptors) {
    for (int tries = 0; tries < 100; ++tries) {
        usleep(200 * 1000);
        if (entries_of("/proc/self/task") <= 2 && entries_of("/proc/self/fd") <= descriptors) break;
    }
    const struct mallinfo2 heap = mallinfo2();
    printf("{\"bytes\": %zu, \"descriptors\": %d, \"threads\": %d}\n", heap.uordblks + heap.hblkhd,
           entries_of("/proc/self/fd"), entries_of("/proc/self/task"));
}

static void answer(void* context, const agentbox_value* question, agentbox_reply* reply) {
    (void)context;
    (void)question;
    agentbox_reply_send(reply, "42", 2);
}

static void use_a_session(agentbox_sandbox* box) {
    agentbox_request* options = agentbox_request_new(NULL);
    agentbox_request_set_handler(options, "tools/ask", answer, NULL, NULL);
    agentbox_session* session = NULL;
    check(agentbox_finish_session(agentbox_session_open(box, options), &session));
    agentbox_request* job = agentbox_request_new("{\"source\": \"assert ask() == 42\"}");
    agentbox_value* value = NULL;
    check(agentbox_finish(agentbox_session_run(session, job), &value));
    check(agentbox_result_check(value));
    agentbox_value_free(value);
    check(agentbox_finish(agentbox_session_write_file(session, "a", "b", 1), NULL));
    check(agentbox_finish(agentbox_session_checkpoint(session), &value));
    check(agentbox_finish(agentbox_session_rollback(session, value), NULL));
    agentbox_value_free(value);
    agentbox_request_free(job);
    agentbox_request_free(options);
    agentbox_session_free(session);
}

static void call(agentbox_sandbox* box, int number, int leaks) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    agentbox_request* job = agentbox_request_new(number % 2 ? "{\"on_stdout\": true}" : NULL);
    agentbox_request_set_text(job, "source", "n = input(); print(n, end=''); open('out', 'w').write(n)");
    agentbox_request_set_text(job, "input", text);
    if (number % 10 == 1) agentbox_operation_free(agentbox_run(box, job));
    if (number % 10 == 2) agentbox_request_set_text(job, "read/0", "/etc/os-release:/in");
    if (number % 100 == 3) use_a_session(box);

    agentbox_value* result = NULL;
    check(agentbox_finish(agentbox_run(box, job), &result));
    require(strcmp(agentbox_value_bytes(result, "stdout", NULL), text) == 0 &&
                strcmp(agentbox_value_bytes(result, "files/out", NULL), text) == 0 &&
                agentbox_value_number(result, "exit_code", -1) == 0,
            agentbox_value_json(result));
    if (!leaks || number % 10 != 0) agentbox_value_free(result);

    agentbox_request_set_text(job, "language", "none");
    agentbox_error* error = agentbox_finish(agentbox_run(box, job), NULL);
    require(agentbox_error_kind(error) == AGENTBOX_POLICY_ERROR, "a bad job ran");
    agentbox_error_free(error);
    agentbox_request_free(job);
}

int main(int argc, char** argv) {
    /* With no spare cells, what is held does not depend on the pace of the calls. */
    agentbox_request* options = agentbox_request_new("{\"spare_cells\": 0}");
    agentbox_sandbox* box = NULL;
    check(agentbox_finish_sandbox(agentbox_open(NULL, options), &box));
    agentbox_request_free(options);
    /* A sandbox builds one cell ahead all the same, which only a command uses. */
    agentbox_request* command = agentbox_request_new("{\"argv\": [\"true\"]}");
    check(agentbox_finish(agentbox_run(box, command), NULL));
    agentbox_request_free(command);
    const int descriptors = entries_of("/proc/self/fd");

    for (int number = 0; number < 20; ++number) call(box, number, 0);
    print_holdings(descriptors);
    for (int number = 0; number < atoi(argv[1]); ++number) call(box, number, argc > 2);
    print_holdings(descriptors);
    agentbox_sandbox_free(box);
    return 0;
}
