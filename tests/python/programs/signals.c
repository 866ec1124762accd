// Runs one scenario, and prints how often a call did something that it would not do on a plain kernel.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { enough_signals = 1500, big = 1 << 20 };

static atomic_int heard, wrong;

#define EXPECT(condition) ((condition) ? 0 : (wrong++ < 5 && fprintf(stderr, "%s: %m\n", #condition)))

// It also checks that signals sent with rising numbers come in order.
static void hear(int signal, siginfo_t* about, void* context) {
    if (about->si_signo != signal || (signal == SIGRTMIN && about->si_value.sival_int != heard)) ++wrong;
    ++heard;
}

static void handle(int signal, int flags) {
    struct sigaction action = {.sa_sigaction = hear, .sa_flags = SA_SIGINFO | flags};
    sigaction(signal, &action, NULL);
}

static void ring_every(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static void call_once(void) {
    char name[32];
    snprintf(name, sizeof name, "made%d", gettid());
    EXPECT(mkdir(name, 0700) == 0);
    EXPECT(chmod(name, 0755) == 0);
    EXPECT(rmdir(name) == 0);
    const int file = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    EXPECT(file >= 0 && close(file) == 0);
    EXPECT(access(name, R_OK) == 0);
    EXPECT(unlink(name) == 0);
    EXPECT(kill(getpid(), SIGWINCH) == 0);
}

static void* call_until_heard(void* unused) {
    while (heard < enough_signals) call_once();
    return unused;
}

static void stop_child(pid_t child) {
    kill(child, SIGKILL);
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
}

static void call_while_a_child_sends(int signal, void (*send)(pid_t, int)) {
    handle(signal, 0);
    const pid_t parent = getpid(), child = fork();
    for (int round = 0; child == 0; ++round) {
        if (round == 100 * enough_signals) _exit(0);
        send(parent, signal);
        usleep(20);
    }
    call_until_heard(NULL);
    stop_child(child);
}

static void send_plainly(pid_t process, int signal) {
    kill(process, signal);
}
static void send_to_group(pid_t process, int signal) {
    kill(0, signal);
}

static void send_by_pidfd(pid_t process, int signal) {
    const int handle = syscall(SYS_pidfd_open, process, 0);
    syscall(SYS_pidfd_send_signal, handle, signal, NULL, 0);
    close(handle);
}

static void send_numbered(pid_t process, int signal) {
    static int next;
    next += sigqueue(process, signal, (union sigval){next}) == 0;
}

static void timer(void) {
    handle(SIGALRM, 0);
    ring_every(200);
    call_until_heard(NULL);
}

static void posix_timer(void) {
    timer_t timer;
    handle(SIGUSR2, 0);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR2}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 200000}, {0, 200000}}, NULL);
    call_until_heard(NULL);
    timer_delete(timer);
}

static void sent_by_child(void) {
    call_while_a_child_sends(SIGTERM, send_plainly);
}
static void sent_by_pidfd(void) {
    call_while_a_child_sends(SIGUSR1, send_by_pidfd);
}
static void queued_in_order(void) {
    call_while_a_child_sends(SIGRTMIN, send_numbered);
}

static void sent_to_group(void) {
    setpgid(0, 0);
    call_while_a_child_sends(SIGINT, send_to_group);
}

static void sent_to_threads(void) {
    pthread_t threads[3];
    for (int each = 0; each < 3; ++each) pthread_create(&threads[each], NULL, call_until_heard, NULL);
    handle(SIGUSR1, 0);
    for (int round = 0; heard < enough_signals; ++round, usleep(20))
        pthread_kill(threads[round % 3], SIGUSR1);
    for (int each = 0; each < 3; ++each) pthread_join(threads[each], NULL);
}

static void children_ending(void) {
    handle(SIGCHLD, 0);
    for (int round = 0; round < 500; ++round) {
        const pid_t child = fork();
        if (child == 0) _exit(7);
        int status = 0;
        while (waitpid(child, &status, WNOHANG) == 0) call_once();
        EXPECT(WEXITSTATUS(status) == 7);
    }
}

// A call that really waits is interrupted, as its handler asks.
static void waiting_open(void) {
    handle(SIGALRM, 0);
    mkfifo("fifo", 0600);
    ring_every(2000);
    for (int round = 0; round < 20; ++round) EXPECT(open("fifo", O_WRONLY) < 0 && errno == EINTR);
}

static void waiting_read(void) {
    int ends[2];
    char byte;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    handle(SIGALRM, 0);
    ring_every(2000);
    EXPECT(read(ends[0], &byte, 1) < 0 && errno == EINTR);
    const struct msghdr message = {.msg_iov = &(struct iovec){calloc(1, big), big}, .msg_iovlen = 1};
    while (sendmsg(ends[0], &message, 0) > 0) continue;
    EXPECT(errno == EINTR);
}

static void restarting_open(void) {
    handle(SIGCHLD, 0);
    handle(SIGALRM, SA_RESTART);
    mkfifo("fifo", 0600);
    const pid_t child = fork();
    if (child == 0) usleep(100000), open("fifo", O_RDONLY), pause();
    ring_every(2000);
    EXPECT(open("fifo", O_WRONLY) >= 0 && heard > 0);
    stop_child(child);
}

static void stopped_and_continued(void) {
    const pid_t child = fork();
    if (child == 0) {
        handle(SIGALRM, 0);
        ring_every(200);
        while (wrong == 0) call_once();
        _exit(1);
    }
    for (int round = 0, status = 0; round < 200 && wrong == 0; ++round, usleep(300)) {
        kill(child, SIGSTOP);
        EXPECT(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        kill(child, SIGCONT);
        EXPECT(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    }
    stop_child(child);
}

// The handler makes it traced, and then the kernel no longer drops the signals that it ignores.
static void ignored_in_write(void) {
    static char sent[3 * big], got[3 * big];
    int ends[2], status = 1;
    for (int at = 0; at < 3 * big; ++at) sent[at] = at % 251;
    handle(SIGALRM, 0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    const pid_t parent = getpid(), child = fork();
    if (child == 0) {
        close(ends[0]);
        for (long at = 0, count = 1; count > 0 && at < 3 * big; at += count) {
            kill(parent, SIGWINCH), kill(parent, SIGCHLD);
            count = read(ends[1], got + at, 3 * big - at < 5000 ? 3 * big - at : 5000);
        }
        _exit(memcmp(sent, got, sizeof sent) != 0);
    }
    const struct iovec pieces[] = {{sent + big, 300000}, {sent, 0}, {sent + big + 300000, big - 300000}};
    EXPECT(write(ends[0], sent, big) == big);
    EXPECT(writev(ends[0], pieces, 3) == big);
    EXPECT(send(ends[0], sent + 2 * big, big, 0) == big);
    close(ends[0]);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void ignored_in_wait(void) {
    int ends[2];
    struct epoll_event event = {EPOLLIN};
    const int events = epoll_create1(0);
    handle(SIGALRM, 0);
    EXPECT(pipe(ends) == 0 && epoll_ctl(events, EPOLL_CTL_ADD, ends[0], &event) == 0);
    if (fork() == 0) usleep(20000), _exit(0);
    if (fork() == 0) usleep(100000), _exit(write(ends[1], "x", 1));
    EXPECT(epoll_wait(events, &event, 1, -1) == 1);
}

int main(int count, char** arguments) {
#define SCENARIO(name)                                 \
    if (count > 1 && strcmp(arguments[1], #name) == 0) \
    name(), ring_every(0), exit(printf("%d wrong\n", wrong) < 0)
    SCENARIO(timer);
    SCENARIO(posix_timer);
    SCENARIO(sent_by_child);
    SCENARIO(sent_to_group);
    SCENARIO(sent_by_pidfd);
    SCENARIO(sent_to_threads);
    SCENARIO(children_ending);
    SCENARIO(queued_in_order);
    SCENARIO(waiting_open);
    SCENARIO(waiting_read);
    SCENARIO(restarting_open);
    SCENARIO(stopped_and_continued);
    SCENARIO(ignored_in_write);
    SCENARIO(ignored_in_wait);
    return 2;
}
