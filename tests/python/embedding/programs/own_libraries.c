/* A host that exports functions of zlib, OpenSSL and SQLite, as Node does. It uses a feature that needs each.
 */

#include <stdio.h>
#include <stdlib.h>

#include <agentbox/agentbox.h>

static void fail(const char* message) {
    puts(message);
    exit(1);
}

#define OWN(name)                      \
    void name(void) {                  \
        fail("the host's own " #name); \
    }

OWN(inflate)
OWN(deflate)
OWN(OPENSSL_init_crypto)
OWN(sqlite3_open_v2)
OWN(sqlite3_initialize)

static void check(agentbox_error* error) {
    if (error != NULL) fail(agentbox_error_message(error));
}

int main(void) {
    const char* policy = "{\"provisional\": {\"store\": \"agents.db\"}, \"data_loss\": {\"redact\": true}}";
    agentbox_request* options =
        agentbox_request_new("{\"audit_log\": {\"path\": \"log\", \"key\": \"key.pem\"}}");
    agentbox_sandbox* box = NULL;
    check(agentbox_finish_sandbox(agentbox_open(policy, options), &box));

    agentbox_request* job = agentbox_request_new("{\"overlay\": \"overlay\", \"agent\": \"a\"}");
    agentbox_request_set_text(job, "source", "open('zeros', 'wb').write(bytes(1000))");
    agentbox_value* result = NULL;
    agentbox_value* diff = NULL;
    check(agentbox_finish(agentbox_run(box, job), &result));
    check(agentbox_finish(agentbox_changes_diff(result, NULL), &diff));
    puts(agentbox_value_bytes(diff, "", NULL));
    agentbox_sandbox_free(box);
    return 0;
}
