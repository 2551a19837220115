//! The embedded log through its driver, on the real file system.

mod addresses;
mod damage;
mod fixture;
mod groups;
mod processes;
mod producers;
mod reading;
mod retention;
mod sample;
