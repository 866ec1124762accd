package main

// A file that exports a function to C may define none, so these are here.

/*
#include <signal.h>
#include <stdint.h>

static uintptr_t handler_of(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 ? (uintptr_t)action.sa_handler + action.sa_flags : 0;
}
*/
import "C"

import (
	"fmt"
	"os"
	"syscall"
)

// processState is what a library could change behind the back of Go's runtime.
func processState() string {
	var handlers []uintptr
	for number := 1; number < 65; number++ {
		handlers = append(handlers, uintptr(C.handler_of(C.int(number))))
	}
	var files, stack syscall.Rlimit
	must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	must(syscall.Getrlimit(syscall.RLIMIT_STACK, &stack))
	folder, err := os.Getwd()
	must(err)
	groups, err := os.ReadFile("/proc/self/cgroup")
	must(err)
	return fmt.Sprint(handlers, files, stack, folder, string(groups), os.Environ())
}
