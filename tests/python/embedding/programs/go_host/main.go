// A Go host that is busy with signals, children, its profiler and its collector while it makes calls.
package main

/*
#cgo pkg-config: agentbox
#include <stdlib.h>
#include <agentbox/agentbox.h>

void answerInGo(void* context, agentbox_value* question, agentbox_reply* reply);
*/
import "C"

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func check(failure *C.agentbox_error) {
	if failure != nil {
		log.Fatal(C.GoString(C.agentbox_error_message(failure)))
	}
}

func request(json string) *C.agentbox_request {
	text := C.CString(json)
	defer C.free(unsafe.Pointer(text))
	return C.agentbox_request_new(text)
}

var stdoutPath = C.CString("stdout")

func expectOutput(call *C.agentbox_operation, wanted string) {
	var result *C.agentbox_value
	check(C.agentbox_finish(call, &result))
	defer C.agentbox_value_free(result)
	if C.GoString(C.agentbox_value_bytes(result, stdoutPath, nil)) != wanted {
		log.Fatal(C.GoString(C.agentbox_value_json(result)))
	}
}

// A fault that Go turns into a panic needs its own handler, on its own stack.
func recoversFromNil() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	var pointer *int
	return *pointer == 0
}

//export answerInGo
func answerInGo(context unsafe.Pointer, question *C.agentbox_value, reply *C.agentbox_reply) {
	runtime.GC()
	answer := []byte(strconv.FormatBool(recoversFromNil()))
	C.agentbox_reply_send(reply, unsafe.Pointer(&answer[0]), C.size_t(len(answer)))
}

// interruptEveryThread sends the signal with which Go preempts, so every wait in a call is interrupted.
func interruptEveryThread() {
	threads, err := filepath.Glob("/proc/self/task/*")
	must(err)
	for _, thread := range threads {
		id, err := strconv.Atoi(filepath.Base(thread))
		must(err)
		_ = syscall.Tgkill(os.Getpid(), id, syscall.SIGURG) // It may have ended.
	}
}

func disturb(received chan os.Signal) {
	must(syscall.Kill(os.Getpid(), syscall.SIGUSR1))
	if got := <-received; got != syscall.SIGUSR1 {
		log.Fatal("the host got ", got)
	}
	if err := exec.Command("sh", "-c", "exit 7").Run(); err == nil || err.Error() != "exit status 7" {
		log.Fatal("the host's child gave ", err)
	}
	if !recoversFromNil() {
		log.Fatal("no panic")
	}
	runtime.GC()
	for i := 0; i < 10; i++ {
		interruptEveryThread()
		time.Sleep(time.Millisecond)
	}
}

func work(box *C.agentbox_sandbox, worker int) {
	for number := worker * 100; number < worker*100+25; number++ {
		job := request(fmt.Sprintf(`{"source": "print(%d)"}`, number))
		expectOutput(C.agentbox_run(box, job), fmt.Sprintln(number))
		C.agentbox_request_free(job)
	}
	options := request("{}")
	C.agentbox_request_set_handler(options, C.CString("tools/ask"), (*C.agentbox_handler)(C.answerInGo), nil, nil)
	var session *C.agentbox_session
	check(C.agentbox_finish_session(C.agentbox_session_open(box, options), &session))
	expectOutput(C.agentbox_session_run(session, request(`{"source": "print(ask())"}`)), "True\n")
	// Input that nobody reads must raise no SIGPIPE.
	unread := request(`{"argv": ["true"], "input": "` + strings.Repeat("x", 1<<20) + `"}`)
	expectOutput(C.agentbox_session_spawn(session, unread), "")
	C.agentbox_session_free(session)
}

func main() {
	received := make(chan os.Signal, 16)
	signal.Notify(received, syscall.SIGUSR1, syscall.SIGPIPE, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	must(pprof.StartCPUProfile(io.Discard))
	before := processState()

	var isDone atomic.Bool
	go func() {
		var box *C.agentbox_sandbox
		check(C.agentbox_finish_sandbox(C.agentbox_open(nil, nil), &box))
		var group sync.WaitGroup
		for worker := 0; worker < 8; worker++ {
			group.Add(1)
			go func(worker int) {
				defer group.Done()
				runtime.LockOSThread() // The thread then ends with the goroutine, and nothing may depend on it.
				work(box, worker)
			}(worker)
		}
		group.Wait()
		work(box, 8)
		if len(os.Args) > 1 {
			signal.Ignore(syscall.SIGWINCH)
		}
		C.agentbox_sandbox_free(box)
		isDone.Store(true)
	}()
	for !isDone.Load() {
		disturb(received)
	}
	fmt.Println("unchanged:", processState() == before)
}
