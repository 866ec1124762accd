//! Sends a file to a cell and gets one back, with handles that free themselves.
//! rustc --edition 2021 main.rs $(pkg-config --libs agentbox)

use std::ffi::{c_void, CStr, CString};
use std::os::raw::c_char;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;

extern "C" {
    fn agentbox_error_message(error: Handle) -> *const c_char;
    fn agentbox_error_free(error: Handle);
    fn agentbox_request_new(json: *const c_char) -> Handle;
    fn agentbox_request_set(request: Handle, path: *const c_char, data: *const u8, size: usize);
    fn agentbox_request_free(request: Handle);
    fn agentbox_value_bytes(value: Handle, path: *const c_char, size: *mut usize) -> *const u8;
    fn agentbox_value_free(value: Handle);
    fn agentbox_open(policy: *const c_char, options: Handle) -> Handle;
    fn agentbox_run(sandbox: Handle, job: Handle) -> Handle;
    fn agentbox_finish(operation: Handle, value: *mut Handle) -> Handle;
    fn agentbox_finish_sandbox(operation: Handle, sandbox: *mut Handle) -> Handle;
    fn agentbox_result_check(result: Handle) -> Handle;
    fn agentbox_sandbox_free(sandbox: Handle);
}

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// A handle, and the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { (self.1)(self.0) }
    }
}

unsafe fn check(error: Handle) -> Fallible<()> {
    if error.is_null() {
        return Ok(());
    }
    let error = Owned(error, agentbox_error_free);
    Err(CStr::from_ptr(agentbox_error_message(error.0)).to_string_lossy().into())
}

struct Sandbox(Owned);
struct CallResult(Owned);

impl Sandbox {
    fn open(policy: &str) -> Fallible<Self> {
        let policy = CString::new(policy)?;
        let mut sandbox = Owned(null_mut(), agentbox_sandbox_free);
        unsafe { check(agentbox_finish_sandbox(agentbox_open(policy.as_ptr(), null_mut()), &mut sandbox.0))? };
        Ok(Self(sandbox))
    }

    /// Fails unless the program exits with 0.
    fn run(&self, fields: &[(&str, &[u8])]) -> Fallible<CallResult> {
        let mut result = Owned(null_mut(), agentbox_value_free);
        unsafe {
            let job = Owned(agentbox_request_new(null()), agentbox_request_free);
            for (path, bytes) in fields {
                let path = CString::new(*path)?;
                agentbox_request_set(job.0, path.as_ptr(), bytes.as_ptr(), bytes.len());
            }
            check(agentbox_finish(agentbox_run(self.0 .0, job.0), &mut result.0))?;
            check(agentbox_result_check(result.0))?;
        }
        Ok(CallResult(result))
    }
}

impl CallResult {
    fn bytes(&self, path: &str) -> Option<&[u8]> {
        let (path, mut size) = (CString::new(path).ok()?, 0);
        let data = unsafe { agentbox_value_bytes(self.0 .0, path.as_ptr(), &mut size) };
        (!data.is_null()).then(|| unsafe { std::slice::from_raw_parts(data, size) })
    }
}

fn main() -> Fallible<()> {
    let sandbox = Sandbox::open(r#"{"limits": {"timeout": "30s"}}"#)?;
    let result = sandbox.run(&[("language", b"bash"), ("source", b"sort in >out"), ("files/in", b"b\na\n")])?;
    print!("{}", String::from_utf8_lossy(result.bytes("files/out").ok_or("no file")?));
    if let Err(error) = sandbox.run(&[("source", b"raise SystemExit(3)")]) {
        println!("{error}");
    }
    Ok(())
}
