//! Points at which a test can stop the program. A release build has none.

/// Holds the program here for good if `PAUSE_AT` is `name`, so that a test can kill it. Panics if `PANIC_AT` is.
pub fn point(name: &str) {
    if !cfg!(any(debug_assertions, feature = "failpoints")) {
        return;
    }
    let is_named_by = |variable| std::env::var_os(variable).is_some_and(|point| point == name);
    assert!(!is_named_by("PANIC_AT"), "failpoint {name} panic");
    if is_named_by("PAUSE_AT") {
        eprintln!("reached");
        loop {
            std::thread::park();
        }
    }
}
