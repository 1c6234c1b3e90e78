//! Whether anyone is still using a session or an operation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// When it was last used. Every clone but the first belongs to a `Hold`.
pub struct Activity(Arc<Mutex<Instant>>);

/// Keeps something in use until it is dropped.
pub struct Hold(Activity);

impl Default for Activity {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl Activity {
    pub fn touch(&self) {
        *self.0.lock() = Instant::now();
    }

    pub fn hold(&self) -> Hold {
        Hold(Self(self.0.clone()))
    }

    pub fn idle_for(&self, time: Duration) -> bool {
        Arc::strong_count(&self.0) == 1 && self.0.lock().elapsed() >= time
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.touch();
    }
}
