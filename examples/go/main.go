// Runs calls from goroutines, and cancels one through its context.
package main

// #cgo pkg-config: agentbox
// #include <stdlib.h>
// #include <agentbox/agentbox.h>
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"
	"unsafe"
)

// Result has a few of a result's fields. Its JSON has them all, but only the size of a stream or a file.
type Result struct {
	Outcome string `json:"outcome"`
	Stdout  []byte `json:"-"`
}

func toError(failure *C.agentbox_error) error {
	if failure == nil {
		return nil
	}
	defer C.agentbox_error_free(failure)
	return errors.New(C.GoString(C.agentbox_error_message(failure)))
}

func bytesAt(value *C.agentbox_value, path string) []byte {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var size C.size_t
	data := C.agentbox_value_bytes(value, name, &size)
	return C.GoBytes(unsafe.Pointer(data), C.int(size))
}

// await returns once the operation has ended, and nothing that could cancel it is left.
func await(ctx context.Context, operation *C.agentbox_operation) {
	ended := make(chan struct{})
	go func() {
		for C.agentbox_next(operation, -1, nil) != C.AGENTBOX_DONE {
		}
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
		C.agentbox_cancel(operation)
		<-ended
	}
}

func run(ctx context.Context, box *C.agentbox_sandbox, source string) (result Result, err error) {
	fields, err := json.Marshal(map[string]any{"source": source})
	if err != nil {
		return result, err
	}
	text := C.CString(string(fields))
	defer C.free(unsafe.Pointer(text))
	job := C.agentbox_request_new(text)
	defer C.agentbox_request_free(job)

	call := C.agentbox_run(box, job)
	await(ctx, call)
	var value *C.agentbox_value
	if err := toError(C.agentbox_finish(call, &value)); err != nil {
		return result, err
	}
	defer C.agentbox_value_free(value)
	result.Stdout = bytesAt(value, "stdout")
	err = json.Unmarshal([]byte(C.GoString(C.agentbox_value_json(value))), &result)
	return result, err
}

func main() {
	var box *C.agentbox_sandbox
	if err := toError(C.agentbox_finish_sandbox(C.agentbox_open(nil, nil), &box)); err != nil {
		log.Fatal(err)
	}
	defer C.agentbox_sandbox_free(box)

	soon, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	var group sync.WaitGroup
	for source, ctx := range map[string]context.Context{
		"print(6 * 7)":     context.Background(),
		"while True: pass": soon,
	} {
		group.Add(1)
		go func(ctx context.Context, source string) {
			defer group.Done()
			result, err := run(ctx, box, source)
			if err != nil {
				log.Fatal(err)
			}
			fmt.Printf("%s: %q\n", result.Outcome, result.Stdout)
		}(ctx, source)
	}
	group.Wait()
}
