//! A resolver that tests control. It takes the place of the C library's in this program, for names under `.test`.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use libc::addrinfo;

/// Each name's addresses, and how long a lookup takes. A name with no address fails.
static NAMES: Mutex<BTreeMap<String, (Vec<IpAddr>, Duration)>> = Mutex::new(BTreeMap::new());

pub fn point(name: &str, addresses: &[IpAddr], delay: Duration) {
    assert!(name.ends_with(".test") && addresses.iter().all(IpAddr::is_loopback));
    NAMES.lock().unwrap().insert(name.to_owned(), (addresses.to_vec(), delay));
}

type GetAddrInfo = unsafe extern "C" fn(*const c_char, *const c_char, *const addrinfo, *mut *mut addrinfo) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    name: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    mut list: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: the standard library gives a name, and glibc frees a list one entry at a time, so lists can be joined.
    unsafe {
        let real: GetAddrInfo = std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr()));
        let text = CStr::from_ptr(name).to_string_lossy();
        if !text.ends_with(".test") {
            return real(name, service, hints, list);
        }
        let (addresses, delay) = NAMES.lock().unwrap().get(&*text).cloned().unwrap_or_default();
        std::thread::sleep(delay);
        for address in &addresses {
            assert_eq!(real(CString::new(address.to_string()).unwrap().as_ptr(), service, hints, list), 0);
            while !(*list).is_null() {
                list = &raw mut (**list).ai_next;
            }
        }
        if addresses.is_empty() { libc::EAI_AGAIN } else { 0 }
    }
}
