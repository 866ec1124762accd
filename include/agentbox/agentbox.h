/* The C API. docs/reference/c.md is its manual.
 *
 * Ownership: free each handle that you are given, once. Each agentbox_*_free accepts NULL. Arguments are only
 * borrowed for the length of the function, except that agentbox_finish* frees its operation.
 * Threads: any thread may use any handle. Only one at a time may change a request, read an operation or take
 * from a poller. No handle may be used after fork().
 * Fields: requests and values are JSON, with the names of the manual. A later version may add fields and
 * kinds of event or error. It changes no function that is here. */
#ifndef AGENTBOX_AGENTBOX_H
#define AGENTBOX_AGENTBOX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define AGENTBOX_NOEXCEPT noexcept
extern "C" {
#else
#define AGENTBOX_NOEXCEPT
#endif

#pragma GCC visibility push(default)

typedef struct agentbox_error agentbox_error;
typedef struct agentbox_request agentbox_request;
typedef struct agentbox_value agentbox_value;
typedef struct agentbox_reply agentbox_reply;
typedef struct agentbox_operation agentbox_operation;
typedef struct agentbox_poller agentbox_poller;
typedef struct agentbox_sandbox agentbox_sandbox;
typedef struct agentbox_map agentbox_map;
typedef struct agentbox_session agentbox_session;

const char* agentbox_version(void) AGENTBOX_NOEXCEPT;

/* Errors. A function that returns one returns NULL if it succeeds. A program that fails in its cell is no
 * error: its result says what happened. */

enum {
    AGENTBOX_POLICY_ERROR = 1, /* The request is wrong: a bad policy, job or path. */
    AGENTBOX_HOST_ERROR = 2,   /* This machine cannot do what was asked. */
    AGENTBOX_FILE_ERROR = 3,   /* A session's file could not be read, written, listed or removed. */
    AGENTBOX_RUN_ERROR = 4,    /* From agentbox_result_check. */
    AGENTBOX_CANCELLED = 5     /* The operation was cancelled. A call has a result in place of this. */
};

int agentbox_error_kind(const agentbox_error* error) AGENTBOX_NOEXCEPT;
const char* agentbox_error_message(const agentbox_error* error) AGENTBOX_NOEXCEPT;
/* The errno of a file error, and otherwise 0. */
int agentbox_error_number(const agentbox_error* error) AGENTBOX_NOEXCEPT;
void agentbox_error_free(agentbox_error* error) AGENTBOX_NOEXCEPT;

/* Requests: a job, or the options of a function. NULL stands for no options. A mistake in a request
 * is reported by the operation that uses it. */

/* `json` is an object, or NULL. */
agentbox_request* agentbox_request_new(const char* json) AGENTBOX_NOEXCEPT;

/* Sets a field to any bytes, which need no escaping. `path` is a field ("source"), an entry of one
 * ("files/src/main.c", "env/HOME"), or the next item of a list ("argv/0"). */
void agentbox_request_set(agentbox_request* request, const char* path, const void* data,
                          size_t size) AGENTBOX_NOEXCEPT;
void agentbox_request_set_text(agentbox_request* request, const char* path,
                               const char* text) AGENTBOX_NOEXCEPT;

/* A function of the host's that the library calls, on any thread and on several at once. `question` lasts
 * until it returns. Unless `reply` is NULL, answer it once, then or later, from any thread. */
typedef void agentbox_handler(void* context, const agentbox_value* question, agentbox_reply* reply);
typedef void agentbox_callback(void* context);

/* `path` is "secrets/NAME", "review", "tools/NAME", "on_violation" or "on_warning". `release` may be NULL. It
 * is called once, on any thread, when the handler will not be called again. */
void agentbox_request_set_handler(agentbox_request* request, const char* path, agentbox_handler* handler,
                                  void* context, agentbox_callback* release) AGENTBOX_NOEXCEPT;
void agentbox_request_free(agentbox_request* request) AGENTBOX_NOEXCEPT;

/* Each of these frees the reply. */
void agentbox_reply_send(agentbox_reply* reply, const void* data, size_t size) AGENTBOX_NOEXCEPT;
void agentbox_reply_fail(agentbox_reply* reply, const char* message) AGENTBOX_NOEXCEPT;

/* Values: a result, a grade, a piece of output, or whatever else an operation gives. What these functions
 * return lasts as long as the value. */

/* A field of bytes, such as a stream or a file, is only its size here. */
const char* agentbox_value_json(const agentbox_value* value) AGENTBOX_NOEXCEPT;

/* Returns the bytes or text at a path such as "stdout", "files/out/a.png" or "violations/0/hint", or NULL if
 * there are none. The path "" is the whole of a value that is only bytes. A zero follows them, and `size`
 * may be NULL. */
const char* agentbox_value_bytes(const agentbox_value* value, const char* path,
                                 size_t* size) AGENTBOX_NOEXCEPT;

/* Returns the number at a path, 1 or 0 for true or false, or the length of a list. Otherwise `fallback`. */
double agentbox_value_number(const agentbox_value* value, const char* path,
                             double fallback) AGENTBOX_NOEXCEPT;

/* The size of its JSON and all its bytes, by which a host can tell its collector, or read it in parts. */
size_t agentbox_value_size(const agentbox_value* value) AGENTBOX_NOEXCEPT;

void agentbox_value_free(agentbox_value* value) AGENTBOX_NOEXCEPT;

/* Operations. Whatever may take time starts one and returns at once. If it cannot start, the operation has
 * ended with that error. */

enum {
    AGENTBOX_NOTHING = 0,   /* The time has run out. */
    AGENTBOX_DONE = 1,      /* agentbox_finish will not block. */
    AGENTBOX_STDOUT = 2,    /* With bytes, for a job that has "on_stdout": true. */
    AGENTBOX_STDERR = 3,    /* Likewise, for "on_stderr". */
    AGENTBOX_VIOLATION = 4, /* With the violation, for "on_violation". */
    AGENTBOX_WRITABLE = 5   /* There is room again, after agentbox_write took only a part. */
};

/* Returns the next event, after waiting at most `milliseconds`, or for ever if that is negative. Sets `value`
 * to the event's, or to NULL. */
int agentbox_next(agentbox_operation* operation, int milliseconds, agentbox_value** value) AGENTBOX_NOEXCEPT;

/* These wait for the end, drop any events, and free the operation. `value` may be NULL. After an error, what
 * the last argument points to is NULL. */
agentbox_error* agentbox_finish(agentbox_operation* operation, agentbox_value** value) AGENTBOX_NOEXCEPT;
agentbox_error* agentbox_finish_sandbox(agentbox_operation* operation,
                                        agentbox_sandbox** sandbox) AGENTBOX_NOEXCEPT;
agentbox_error* agentbox_finish_session(agentbox_operation* operation,
                                        agentbox_session** session) AGENTBOX_NOEXCEPT;

/* Kills a call, or ends a grading or the opening of a session. Other work is dropped only if it has not
 * begun, and a close never is. The operation must still be finished or freed. */
void agentbox_cancel(agentbox_operation* operation) AGENTBOX_NOEXCEPT;

/* Cancels the operation, and does not wait for it. */
void agentbox_operation_free(agentbox_operation* operation) AGENTBOX_NOEXCEPT;

/* For the operation of a call or step. */

/* Takes as much standard input as there is room for, for a job with "keep_input_open": true. Never blocks.
 * Once the program has ended, all is dropped and counted. */
agentbox_error* agentbox_write(agentbox_operation* call, const void* data, size_t size,
                               size_t* written) AGENTBOX_NOEXCEPT;
agentbox_error* agentbox_close_input(agentbox_operation* call) AGENTBOX_NOEXCEPT;
agentbox_error* agentbox_signal(agentbox_operation* call, int number) AGENTBOX_NOEXCEPT;
agentbox_error* agentbox_resize(agentbox_operation* call, uint16_t rows, uint16_t columns) AGENTBOX_NOEXCEPT;

/* Event loops. When an operation has had progress, call agentbox_next with 0 milliseconds until it returns
 * AGENTBOX_NOTHING or AGENTBOX_DONE. */

agentbox_error* agentbox_poller_new(agentbox_poller** poller) AGENTBOX_NOEXCEPT;
/* It is readable when an operation that the poller watches has had progress. Do not read or close it. */
int agentbox_poller_descriptor(const agentbox_poller* poller) AGENTBOX_NOEXCEPT;
agentbox_error* agentbox_poller_watch(agentbox_poller* poller, agentbox_operation* operation,
                                      uint64_t token) AGENTBOX_NOEXCEPT;
/* Gives the tokens that have had progress, each once. They last until the next take, and may include one
 * whose operation has just been freed. Never blocks. */
agentbox_error* agentbox_poller_take(agentbox_poller* poller, const uint64_t** tokens,
                                     size_t* count) AGENTBOX_NOEXCEPT;
void agentbox_poller_free(agentbox_poller* poller) AGENTBOX_NOEXCEPT;

/* In place of a poller: `wake` is called, on any thread, until the operation is finished or freed. It must
 * return at once, and call nothing of this library. */
agentbox_error* agentbox_on_progress(agentbox_operation* operation, agentbox_callback* wake,
                                     void* context) AGENTBOX_NOEXCEPT;

/* Policies. Each of these gives a checked policy, whose JSON has every key. */

agentbox_error* agentbox_policy_from_json(const char* json, agentbox_value** policy) AGENTBOX_NOEXCEPT;
agentbox_error* agentbox_policy_from_toml(const char* toml, agentbox_value** policy) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_policy_load(const char* file) AGENTBOX_NOEXCEPT;

/* Sandboxes. */

/* `policy` is JSON with the keys of TOML, or NULL for the defaults. End it with agentbox_finish_sandbox. */
agentbox_operation* agentbox_open(const char* policy, const agentbox_request* options) AGENTBOX_NOEXCEPT;

/* Runs the job's "source" or "argv" in a new cell, and gives a result. */
agentbox_operation* agentbox_run(agentbox_sandbox* sandbox, const agentbox_request* job) AGENTBOX_NOEXCEPT;

/* `request` has "answer", "tests" and any options. Gives a grade. */
agentbox_operation* agentbox_grade(agentbox_sandbox* sandbox,
                                   const agentbox_request* request) AGENTBOX_NOEXCEPT;

/* `manifest` is JSON. Gives the list of what the policy withholds from the tool. */
agentbox_operation* agentbox_register_tool(agentbox_sandbox* sandbox, const char* manifest) AGENTBOX_NOEXCEPT;

/* Cancels the sandbox's calls and sessions, and ends its helper processes. */
agentbox_operation* agentbox_close(agentbox_sandbox* sandbox) AGENTBOX_NOEXCEPT;

/* Closes the sandbox if it is open, and then waits for that. Its other handles can be freed later. */
void agentbox_sandbox_free(agentbox_sandbox* sandbox) AGENTBOX_NOEXCEPT;

/* A map runs at most `parallel` of its jobs at once, or with 0, one for each core. Jobs close together that
 * differ only in "input" and "expected" share one run of the compiler. Freeing it cancels none of them. */
agentbox_error* agentbox_map_new(agentbox_sandbox* sandbox, size_t parallel,
                                 agentbox_map** map) AGENTBOX_NOEXCEPT;
size_t agentbox_map_parallel(const agentbox_map* map) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_map_run(agentbox_map* map, const agentbox_request* job) AGENTBOX_NOEXCEPT;
void agentbox_map_free(agentbox_map* map) AGENTBOX_NOEXCEPT;

/* Results. */

/* Returns an error unless the program exited with 0. */
agentbox_error* agentbox_result_check(const agentbox_value* result) AGENTBOX_NOEXCEPT;
/* Gives short text for a model, as bytes. */
agentbox_error* agentbox_result_for_model(const agentbox_value* result, size_t max_chars,
                                          agentbox_value** text) AGENTBOX_NOEXCEPT;
/* Writes the returned files under a folder of the host, all or none. */
agentbox_operation* agentbox_result_save_files(const agentbox_value* result, const char* folder,
                                               int overwrite) AGENTBOX_NOEXCEPT;

/* Overlays. `changes` is from agentbox_session_changes, or is a result that has some. */

/* Gives a diff in git's format, as bytes. */
agentbox_operation* agentbox_changes_diff(const agentbox_value* changes,
                                          const agentbox_request* options) AGENTBOX_NOEXCEPT;
/* Writes them to the host's folder, all or none. Gives the names that it skipped, each with the reason. */
agentbox_operation* agentbox_changes_apply(const agentbox_value* changes,
                                           const agentbox_request* options) AGENTBOX_NOEXCEPT;

/* Sessions. Their operations begin in the order that they were started. */

/* End these two with agentbox_finish_session. */
agentbox_operation* agentbox_session_open(agentbox_sandbox* sandbox,
                                          const agentbox_request* options) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_branch(agentbox_session* session) AGENTBOX_NOEXCEPT;

/* Each gives a result: of a step, of "source" in the bash that lasts, or of a background process. The last
 * has its input open, and no timeout unless the job sets one. */
agentbox_operation* agentbox_session_run(agentbox_session* session,
                                         const agentbox_request* job) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_shell(agentbox_session* session,
                                           const agentbox_request* job) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_spawn(agentbox_session* session,
                                           const agentbox_request* job) AGENTBOX_NOEXCEPT;

/* Gives bytes. A file larger than `max_bytes` fails with EFBIG. */
agentbox_operation* agentbox_session_read_file(agentbox_session* session, const char* path,
                                               size_t max_bytes) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_write_file(agentbox_session* session, const char* path, const void* data,
                                                size_t size) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_list_files(agentbox_session* session,
                                                const char* path) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_remove(agentbox_session* session, const char* path,
                                            int recursive) AGENTBOX_NOEXCEPT;

/* These copy a file or folder from and to the host. `user` may be NULL. A download gives the names that it
 * left out. */
agentbox_operation* agentbox_session_upload(agentbox_session* session, const char* from, const char* to,
                                            const char* user) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_download(agentbox_session* session, const char* from, const char* to,
                                              const char* user) AGENTBOX_NOEXCEPT;

/* These write and read the workspace as a tar archive on the host. */
agentbox_operation* agentbox_session_save(agentbox_session* session, const char* archive,
                                          int allow_masked) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_restore(agentbox_session* session,
                                             const char* archive) AGENTBOX_NOEXCEPT;

/* Stores the cell's files as an image, and gives its digest. */
agentbox_operation* agentbox_session_snapshot(agentbox_session* session, const char* name) AGENTBOX_NOEXCEPT;

agentbox_operation* agentbox_session_changes(agentbox_session* session) AGENTBOX_NOEXCEPT;

/* Gives a checkpoint, which holds room in the cell until that value is freed. */
agentbox_operation* agentbox_session_checkpoint(agentbox_session* session) AGENTBOX_NOEXCEPT;
agentbox_operation* agentbox_session_rollback(agentbox_session* session,
                                              const agentbox_value* checkpoint) AGENTBOX_NOEXCEPT;

/* Forwards a port of the host's loopback, or with 0 a free one, to the cell. Gives the host's port. */
agentbox_operation* agentbox_session_forward(agentbox_session* session, uint16_t port,
                                             uint16_t host_port) AGENTBOX_NOEXCEPT;

/* Narrows the network for good. `allow` is a JSON list of rules, as in network.allow. */
agentbox_operation* agentbox_session_tighten(agentbox_session* session, const char* allow) AGENTBOX_NOEXCEPT;

/* For a branch, the Python variables that could not be carried over. It lasts as long as the session. */
const agentbox_value* agentbox_session_variables_lost(const agentbox_session* session) AGENTBOX_NOEXCEPT;
int agentbox_session_is_closed(const agentbox_session* session) AGENTBOX_NOEXCEPT;

/* Destroys the cell, and gives the session's own result. */
agentbox_operation* agentbox_session_close(agentbox_session* session) AGENTBOX_NOEXCEPT;

/* Waits for the file operations that were started, and destroys the cell if it is still there. */
void agentbox_session_free(agentbox_session* session) AGENTBOX_NOEXCEPT;

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
