//! Reads and records small logs of our own, and the shared ones where they are present.

mod bad_input;
mod counting;
mod layouts;
mod recording;
mod secrets;
mod shared;
mod support;
